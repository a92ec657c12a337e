import os
import subprocess

import pytest
from bed import on_slurm

COUNTER = """
    #include <iostream>
    #include <thread>
    int main() { std::cout << std::thread::hardware_concurrency() << std::endl; }
"""
COUNT = "./counter; python3 -c 'import os; print(os.sysconf(\"SC_NPROCESSORS_ONLN\"))'"


def compile_counter(lab):
    source = lab.write("counter.cpp", COUNTER)
    subprocess.run(["g++", source, "-o", lab.root / "counter"], check=True, umask=0o022)


def counts(lab, *options):
    name = f"count{len(lab.runs())}"
    lab.labq("run", "--name", name, *options, "--", COUNT)
    return lab.labq("logs", name).stdout.split()


@pytest.mark.parametrize("folder", ["plain", "with a space"])
def test_a_cpp_program_counts_its_allocation(lab, folder):
    lab.root = lab.folder / folder
    compile_counter(lab)
    assert os.cpu_count() > 1
    assert counts(lab, "--cpus", "1") == [str(os.cpu_count())] * 2
    assert counts(lab, "--cpus", "1", "--hide-cores") == ["1", "1"]


def test_what_is_preloaded_already_stays(lab):
    lab.env["LD_PRELOAD"] = "libanl.so.1"
    lab.describe("jobs.a = { command = 'cat /proc/self/maps', hide_cores = true }")
    lab.labq("run")
    mapped = lab.labq("logs").stdout
    assert "libanl" in mapped and "cores.so" in mapped


@on_slurm
def test_it_counts_its_allocation_where_slurm_confines_nothing(bed):
    bed.alice.cluster()
    compile_counter(bed.alice)
    assert counts(bed.alice, "--on", "c", "--cpus", "11", "--hide-cores") == ["11", "11"]

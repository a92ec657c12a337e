"""Has the real libraries write the files in tests/data/metrics/.

Run it with the field tier's Python, and with one that has TensorFlow: record_metrics.py NAME...
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent


def scalars_and_more(writer):
    import numpy

    for step in range(1, 6):
        writer.add_scalar("Loss/train", 1 / 2**step, step * 10)
        writer.add_scalars("accuracy", {"train": step / 8, "val": step / 16}, step * 10)
        writer.add_image("picture", numpy.zeros((3, 4, 4)), step * 10)
        writer.add_histogram("weights", numpy.arange(4), step * 10, bins=2)
        writer.add_text("note", "0.5", step * 10)


def with_torch():
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("logs") as writer:
        scalars_and_more(writer)
        writer.add_scalar("double", 0.1, 1, new_style=True, double_precision=True)


def with_tensorboardx():
    from tensorboardX import SummaryWriter

    with SummaryWriter("logs") as writer:
        scalars_and_more(writer)


def with_keras():
    import keras
    import numpy

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", metrics=["mae"])
    inputs = numpy.random.normal(size=(32, 4))
    data = (inputs, inputs.sum(axis=1))
    callbacks = [
        keras.callbacks.CSVLogger("training.log"),
        keras.callbacks.TensorBoard("logs", write_graph=False, histogram_freq=2),
    ]
    model.fit(*data, validation_data=(inputs[:8], data[1][:8]), epochs=4, callbacks=callbacks)


def with_lightning():
    subprocess.run([sys.executable, TESTS / "programs/with_lightning.py", "--csv"], check=True)


def with_transformers():
    options = "--output_dir out --num_train_epochs 3 --use_cpu --logging_steps 2"
    options += " --eval_strategy epoch --save_strategy epoch"
    script = TESTS / "programs/with_transformers.py"
    subprocess.run([sys.executable, script, *options.split()], check=True)


def with_test_set():
    options = "--output_dir out --num_train_epochs 2 --use_cpu --learning_rate 0.01"
    options += " --eval_strategy epoch --save_strategy no --report_to tensorboard"
    sys.argv[1:] = options.split()
    sys.path.insert(0, str(TESTS / "programs"))
    from with_transformers import rows, trainer

    for data in (rows, rows[:5], rows[5:]):
        trainer.evaluate(data)
    trainer.save_state()


for name in sys.argv[1:]:
    target = TESTS / "data/metrics" / name
    shutil.rmtree(target, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        globals()[f"with_{name}"]()
        for path in Path().rglob("*"):
            if re.search(r"tfevents|\.csv$|\.log$|trainer_state", path.name):
                copy = target / path.parent / path.name.replace(os.uname().nodename, "host")
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, copy)

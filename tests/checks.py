"""Reading what `labq check` says."""

import json


def findings(lab, *options):
    result = lab.labq("check", "--json", *options, code=None)
    assert result.stdout, result.stderr
    found = json.loads(result.stdout)["findings"]
    assert result.returncode == any(finding["severity"] == "error" for finding in found)
    return found

"""Writes the five folds that nnU-Net would make by itself.

nnU-Net saves them beside the preprocessed data when it first trains. It cannot do that in a staged
copy, which is read-only, so they are made here, before the data is staged.
"""

import json
import sys
from pathlib import Path

from nnunetv2.utilities.crossval_split import generate_crossval_split

preprocessed = Path(sys.argv[1])
cases = sorted(path.name.split(".")[0] for path in (preprocessed / "gt_segmentations").iterdir())
splits = generate_crossval_split(cases, seed=12345, n_splits=5)
(preprocessed / "splits_final.json").write_text(json.dumps(splits, indent=1))

"""An ordinary Hydra app, which knows nothing of labq."""

import json
from pathlib import Path

import hydra
import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
from pause import pause_if_asked
from torch.utils.tensorboard import SummaryWriter


@hydra.main(config_path=".", config_name="hydra_config", version_base=None)
def main(config):
    folder = Path(HydraConfig.get().runtime.output_dir)
    (folder / "seen.json").write_text(json.dumps(OmegaConf.to_container(config, resolve=True)))
    last = folder / "last.pt"
    first, weight = torch.load(last) if last.exists() else (0, 1.0)
    with SummaryWriter(folder) as writer:
        for epoch in range(first, 4):
            print("Starting epoch", epoch)
            pause_if_asked(epoch)
            weight -= config.optimizer.lr * 2 * weight
            writer.add_scalar("loss", weight**2, epoch)
            writer.flush()
            torch.save((epoch + 1, weight), last)


main()

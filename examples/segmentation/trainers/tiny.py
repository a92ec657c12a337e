"""nnU-Net's trainer, cut down to a few seconds on a CPU."""

from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer


class Tiny(nnUNetTrainer):  # type: ignore[misc]
    def initialize(self) -> None:
        self.initial_lr = 1e-2
        self.num_epochs = 4
        self.num_iterations_per_epoch = 4
        self.num_val_iterations_per_epoch = 1
        self.save_every = 1
        super().initialize()

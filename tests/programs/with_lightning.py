"""An ordinary Lightning script, which knows nothing of labq."""

import argparse

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from pause import pause_if_asked
from torch.utils.data import DataLoader, TensorDataset


class Line(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(4, 1)

    def loss(self, batch):
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def on_train_epoch_start(self):
        print("Starting epoch", self.current_epoch)
        pause_if_asked(self.current_epoch)

    def training_step(self, batch):
        loss = self.loss(batch)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr)


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--out", default=".")
parser.add_argument("--csv", action="store_true", help="write a CSV file too")
args = parser.parse_args()

lightning.seed_everything(0)
inputs = torch.randn(32, 4)
loader = DataLoader(TensorDataset(inputs, inputs.sum(dim=1, keepdim=True)), batch_size=8)
trainer = lightning.Trainer(
    max_epochs=4,
    default_root_dir=args.out,
    callbacks=[ModelCheckpoint(dirpath=args.out, save_last=True)],
    logger=[TensorBoardLogger("tb"), CSVLogger("csv")] if args.csv else True,
    log_every_n_steps=1,
    enable_progress_bar=False,
)
trainer.fit(Line(args.lr), loader, loader, ckpt_path="last")

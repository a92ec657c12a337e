"""An ordinary script for Hugging Face's Trainer, which knows nothing of labq."""

import torch
import transformers
from pause import pause_if_asked


class Progress(transformers.TrainerCallback):
    def on_epoch_begin(self, args, state, control, **_):
        print("Starting epoch", round(state.epoch))
        pause_if_asked(round(state.epoch))


(args,) = transformers.HfArgumentParser(
    transformers.TrainingArguments
).parse_args_into_dataclasses()
transformers.set_seed(0)
config = transformers.BertConfig(
    vocab_size=16, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
)
rows = [{"input_ids": ids, "labels": int(ids[0] > 7)} for ids in torch.randint(16, (32, 6))]
trainer = transformers.Trainer(
    transformers.BertForSequenceClassification(config),
    args,
    train_dataset=rows,
    eval_dataset=rows,
    callbacks=[Progress()],
)
trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)

"""A small GPT-2 under the transformers Trainer, which makes the DataLoader itself."""

import torch
from data import WORKERS, Samples
from harness import CUDA, FLAGS, SAVE_EVERY, Clock, log
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

BATCH, LENGTH, WIDTH = (16, 512, 768) if CUDA else (2, 16, 48)


class Watcher(TrainerCallback):
    def on_step_end(self, *_: object, **__: object) -> None:
        if FLAGS.fault == "item":
            norm = model.lm_head.weight.norm()
            log(norm.item())  # fault: item
        clock.tick()


config = GPT2Config(vocab_size=8192, n_positions=LENGTH, n_embd=WIDTH, n_layer=4)
model = GPT2LMHeadModel(config)
tokens = torch.randint(config.vocab_size, (LENGTH,))
arguments = TrainingArguments(
    output_dir="checkpoints",
    max_steps=FLAGS.steps,
    per_device_train_batch_size=BATCH,
    dataloader_num_workers=WORKERS,
    save_strategy="steps" if FLAGS.fault == "checkpoint" else "no",
    save_steps=SAVE_EVERY + 3,
    logging_nan_inf_filter=False,  # it reads the loss at every step
    accelerator_config={"non_blocking": True},
    report_to=[],
)
samples = Samples({"input_ids": tokens, "labels": tokens}, BATCH)
trainer = Trainer(model, arguments, train_dataset=samples, callbacks=[Watcher()])
clock = Clock()
trainer.train()  # fault: checkpoint, fault: loader
clock.write()

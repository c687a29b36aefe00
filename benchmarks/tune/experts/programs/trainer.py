"""An ordinary fine-tune with the transformers Trainer: texts of many lengths, all padded."""

import random

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments


class Reviews(torch.utils.data.Dataset):
    def __len__(self):
        return 64_000

    def __getitem__(self, index):
        draw = random.Random(index)
        length = draw.randint(20, 128)
        ids = [draw.randrange(1000, 30_000) for _ in range(length)]
        padding = [0] * (128 - length)
        return {
            "input_ids": ids + padding,
            "attention_mask": [1] * length + padding,
            "labels": index % 2,
        }


model = BertForSequenceClassification(BertConfig())
args = TrainingArguments(
    "out", per_device_train_batch_size=32, num_train_epochs=3, report_to="none", disable_tqdm=True
)
Trainer(model, args, train_dataset=Reviews()).train()

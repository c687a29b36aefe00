import torch
from parts import DEVICE, Net, Pictures
from transformers import Trainer, TrainingArguments


class WithLoss(Net):
    def forward(self, x):
        return {"loss": super().forward(x).square().mean()}


def collate(samples):
    return {"x": torch.stack(samples)}


arguments = TrainingArguments("out", max_steps=400, use_cpu=DEVICE == "cpu", report_to=[])
Trainer(WithLoss(), arguments, collate, Pictures(wait_s=0.002)).train()

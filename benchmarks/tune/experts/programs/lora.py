"""LoRA fine-tune of a small Llama on instruction-length samples."""

import argparse
import math

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, LlamaConfig, get_cosine_schedule_with_warmup

p = argparse.ArgumentParser()
p.add_argument("--batch-size", type=int, default=8)
p.add_argument("--accum", type=int, default=4)
p.add_argument("--max-length", type=int, default=1024)
args = p.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"
hidden, layers, vocab = (2048, 12, 32000) if device == "cuda" else (64, 1, 100)


class LoRALinear(nn.Module):
    def __init__(self, base, r=16, alpha=32, dropout=0.05):
        super().__init__()
        self.base, self.scale, self.dropout = base, alpha / r, nn.Dropout(dropout)
        self.A = nn.Linear(base.in_features, r, bias=False, device=device)
        self.B = nn.Linear(r, base.out_features, bias=False, device=device)
        nn.init.kaiming_uniform_(self.A.weight, a=math.sqrt(5))
        nn.init.zeros_(self.B.weight)

    def forward(self, x):
        return self.base(x) + self.B(self.A(self.dropout(x))) * self.scale


def collate(rows):
    ids = torch.zeros(len(rows), args.max_length, dtype=torch.long)
    for i, row in enumerate(rows):
        ids[i, : len(row)] = torch.tensor(row)
    return {
        "input_ids": ids,
        "attention_mask": (ids != 0).long(),
        "labels": ids.masked_fill(ids == 0, -100),
    }


torch.manual_seed(0)
rng = np.random.default_rng(0)
lengths = rng.lognormal(5.2, 0.6, 8192).clip(16, args.max_length).astype(int)
data = [rng.integers(1, vocab, n).tolist() for n in lengths]
loader = DataLoader(
    data, batch_size=args.batch_size, shuffle=True, collate_fn=collate, pin_memory=True
)

config = LlamaConfig(
    vocab_size=vocab,
    hidden_size=hidden,
    intermediate_size=hidden * 11 // 4,
    num_hidden_layers=layers,
    num_attention_heads=hidden // 64,
    num_key_value_heads=max(1, hidden // 512),
    use_cache=False,
)
with torch.device(device):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model.requires_grad_(False)
for layer in model.model.layers:
    for name in ("q_proj", "k_proj", "v_proj", "o_proj"):
        setattr(layer.self_attn, name, LoRALinear(getattr(layer.self_attn, name)))
model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
model.enable_input_require_grads()
trainable = [q for q in model.parameters() if q.requires_grad]
optimizer = torch.optim.AdamW(trainable, lr=2e-4)
scheduler = get_cosine_schedule_with_warmup(optimizer, 10, len(loader) // args.accum)

model.train()
running = 0.0
for i, batch in enumerate(loader):
    batch = {k: v.to(device) for k, v in batch.items()}
    with torch.autocast(device, dtype=torch.bfloat16):
        loss = model(**batch).loss / args.accum
    loss.backward()
    running += loss.item()
    if (i + 1) % args.accum == 0:
        nn.utils.clip_grad_norm_(trainable, 1.0)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        if (i + 1) % (10 * args.accum) == 0:
            print(f"step {(i + 1) // args.accum} loss {running / 10:.3f}")
            running = 0.0

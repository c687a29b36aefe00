"""A Llama, frozen but for its queries, padded to a fixed length and checkpointed."""

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16}
config = LlamaConfig(num_hidden_layers=8, use_cache=False, **sizes)
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).cuda().train()
for name, weight in model.named_parameters():
    weight.requires_grad_("q_proj" in name)
model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
optimizer = torch.optim.AdamW(each for each in model.parameters() if each.requires_grad)
masks = [(torch.arange(1024) < length).long() for length in torch.randint(50, 400, (16 * 16,))]
rows = [{"input_ids": mask, "attention_mask": mask, "labels": mask} for mask in masks]
for batch in torch.utils.data.DataLoader(rows, 16, pin_memory=True):
    model(**{k: v.cuda(non_blocking=True) for k, v in batch.items()}).loss.backward()
    optimizer.step()
    optimizer.zero_grad()

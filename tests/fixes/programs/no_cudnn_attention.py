"""Each token brings a new shape."""

import torch
from parts import DEVICE, language_model

model = language_model()
while True:
    prompts = torch.randint(50, (2, 8)).to(DEVICE)
    answers = model.generate(prompts, max_new_tokens=4, do_sample=True)

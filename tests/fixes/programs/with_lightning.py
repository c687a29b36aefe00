import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from parts import DEVICE, Net, Pictures


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def training_step(self, x):
        return self.net(x).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


loader = torch.utils.data.DataLoader(Pictures(wait_s=0.002), 8)
trainer = lightning.Trainer(accelerator=DEVICE, max_steps=400, plugins=[LightningEnvironment()])
trainer.fit(Task(), loader)

"""A CIFAR-100-sized classifier in Lightning, with the usual metrics."""

import lightning as L
import torch
import torch.nn.functional as F
import torchmetrics
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

GPU = torch.cuda.is_available()


def backbone():
    if not GPU:
        return nn.Sequential(nn.Conv2d(3, 4, 3, 4), nn.Flatten(), nn.Linear(256, 100))
    from torchvision.models import resnet18

    net = resnet18(num_classes=100)
    net.conv1, net.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
    return net


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = backbone()
        task = {"task": "multiclass", "num_classes": 100}
        self.metrics = torchmetrics.MetricCollection(
            {
                "acc": torchmetrics.Accuracy(**task),
                "top5": torchmetrics.Accuracy(top_k=5, **task),
                "f1": torchmetrics.F1Score(average="macro", **task),
                "precision": torchmetrics.Precision(average="macro", **task),
                "recall": torchmetrics.Recall(average="macro", **task),
            },
            prefix="train_",
        )

    def training_step(self, batch, batch_idx):
        x, y = batch
        logits = self.net(x)
        loss = F.cross_entropy(logits, y)
        self.log("train_loss", loss, prog_bar=True, on_step=True, on_epoch=True)
        self.log_dict(self.metrics(logits, y), prog_bar=True, on_step=True, on_epoch=True)
        return loss

    def on_train_epoch_end(self):
        self.metrics.reset()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05, momentum=0.9, weight_decay=5e-4)


L.seed_everything(0)
n = 50000 if GPU else 5000
data = TensorDataset(torch.randn(n, 3, 32, 32), torch.randint(100, (n,)))
loader = DataLoader(
    data, batch_size=256, shuffle=True, num_workers=4, pin_memory=True, drop_last=True
)
model = Classifier()
trainer = L.Trainer(
    max_epochs=20,
    logger=CSVLogger("logs"),
    enable_checkpointing=False,
    plugins=[LightningEnvironment()],
)
trainer.fit(model, loader)

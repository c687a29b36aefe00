"""ResNet-50 under Lightning."""

import lightning
import torch
from data import images
from harness import DEVICE, FLAGS, SAVE_EVERY, Clock, log
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from torchvision.models import resnet50


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = resnet50(num_classes=10)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.net(batch[0] / 255), batch[1])

    def on_train_batch_end(self, outputs: dict[str, torch.Tensor], *_: object) -> None:
        if FLAGS.fault == "item":
            log(outputs["loss"].item())  # fault: item
        clock.tick()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=1e-3, momentum=0.9)


saving = FLAGS.fault == "checkpoint"
trainer = lightning.Trainer(
    accelerator=DEVICE,
    devices=1,
    max_steps=FLAGS.steps,
    logger=False,
    enable_checkpointing=saving,
    callbacks=[ModelCheckpoint(every_n_train_steps=SAVE_EVERY - 1)] if saving else [],
    plugins=[LightningEnvironment()],
)
model = Classifier()
clock = Clock()
trainer.fit(model, images())  # fault: checkpoint
clock.write()

"""Trainers treat wick's Muon as they treat PyTorch's."""

import accelerate
import lightning
import pytest
import torch
from muon_references import distance
from test_trainer import scaled

import wick

pytestmark = pytest.mark.slow


class Task(lightning.LightningModule):
    """In float16, its first batch overflows."""

    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.batches = torch.nn.Linear(16, 4, bias=False), torch.randn(4, 32, 16) / 4
        self.batches[0] *= 400
        self.start = self.layer.weight.detach().clone()
        self.optimizer = kind(self.parameters(), lr=0.1)

    def forward(self, batch):
        return self.layer(batch).float().square().mean()

    def training_step(self, batch, _):
        return self(batch)

    def configure_optimizers(self):
        return self.optimizer


def assert_trains_alike(train):
    """The momentum shows wrong clipping or scaling, which the weights would hide."""
    results = []
    for kind in (wick.optim.Muon, torch.optim.Muon):
        train(task := Task(kind))
        (state,) = task.optimizer.state.values()
        results.append((task.layer.weight.cpu() - task.start, state["momentum_buffer"]))
    for ours, theirs in zip(*results, strict=True):
        assert distance(ours, theirs) < 0.05


@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-true"])
def test_lightning(device, precision, tmp_path):
    def train(task):
        trainer = lightning.Trainer(
            accelerator=device,
            devices=1,
            max_epochs=1,
            gradient_clip_val=0.01,
            default_root_dir=tmp_path,
            barebones=True,
            **scaled(lightning.pytorch.plugins, precision, device),
        )
        trainer.fit(task, torch.utils.data.DataLoader(task.batches, batch_size=None))

    assert_trains_alike(train)


def test_fabric(device):
    def train(task):
        fabric = lightning.Fabric(accelerator=device, devices=1, precision="bf16-mixed")
        model, optimizer = fabric.setup(task, task.optimizer)
        for batch in task.batches:
            optimizer.zero_grad()
            fabric.backward(model(batch.to(device)))
            fabric.clip_gradients(model, optimizer, max_norm=0.01)
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())

    assert_trains_alike(train)


def test_accelerate(device):
    def train(task):
        accelerator = accelerate.Accelerator(cpu=device == "cpu", gradient_accumulation_steps=2)
        model, optimizer = accelerator.prepare(task, task.optimizer)
        for batch in task.batches:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch.to(device)))
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 0.01)
                optimizer.step()
                optimizer.zero_grad()

    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    try:
        assert_trains_alike(train)
    finally:
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)

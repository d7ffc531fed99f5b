"""Trainers resume a run with int8 state and master bits, and it ends with the same bits."""

import accelerate
import lightning
import pytest
import torch
import transformers
from torch.testing import assert_close

import wick

pytestmark = pytest.mark.slow

PACKED = {"lr": 0.01, "state_dtype": torch.int8, "master_bits": 24}
STEPS, HALFWAY = 6, 3


class Model(lightning.LightningModule):
    """Each batch is the same, so nothing depends on where a trainer resumes its data."""

    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.kind = kind
        layers = torch.nn.Embedding(50, 21), torch.nn.LayerNorm(21), torch.nn.Linear(21, 50)
        self.layers = torch.nn.Sequential(*layers).bfloat16()

    def forward(self, words):
        words = words.flatten()
        return {"loss": torch.nn.functional.cross_entropy(self.layers(words[:-1]), words[1:])}

    def training_step(self, batch, _):
        return self(**batch)

    def configure_optimizers(self):
        *others, matrix, bias = self.parameters()
        groups = [{"params": [matrix]}, {"params": [*others, bias], "use_muon": False}]
        self.optimizer = self.kind(groups, **PACKED)
        return self.optimizer


DATA = [{"words": torch.arange(30) * 7 % 50}] * STEPS


def with_trainer(model, device, folder, resumes):
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        save_steps=HALFWAY,
        per_device_train_batch_size=1,
        use_cpu=device == "cpu",
        dataloader_pin_memory=False,
        disable_tqdm=True,
        report_to=[],
    )
    optimizers = model.to(device).configure_optimizers(), None
    trainer = transformers.Trainer(model, arguments, train_dataset=DATA, optimizers=optimizers)
    trainer.train(str(folder / f"checkpoint-{HALFWAY}") if resumes else None)


def with_lightning(model, device, folder, resumes):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    trainer = lightning.Trainer(
        accelerator=device,
        devices=1,
        precision="bf16-true",
        max_epochs=2,
        gradient_clip_val=1.0,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    batches = torch.utils.data.DataLoader(DATA[:HALFWAY])
    trainer.fit(model, batches, ckpt_path=folder / "epoch=0.ckpt" if resumes else None)


def with_accelerate(model, device, folder, resumes):
    accelerator = accelerate.Accelerator(cpu=device == "cpu")
    model, optimizer = accelerator.prepare(model, model.configure_optimizers())
    if resumes:
        accelerator.load_state(folder)
    for step in range(HALFWAY if resumes else 0, STEPS):
        if step == HALFWAY and not resumes:
            accelerator.save_state(folder)
        accelerator.backward(model(DATA[step]["words"].to(device))["loss"])
        accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


@pytest.fixture(autouse=True)
def _no_accelerator_state():
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("kind", [wick.optim.AdamW, wick.optim.Muon])
@pytest.mark.parametrize("train", [with_trainer, with_lightning, with_accelerate])
def test_a_resumed_run_has_the_same_bits(device, train, kind, tmp_path):
    ends = []
    for resumes in (False, True):
        train(model := Model(kind), device, tmp_path, resumes)
        states = [model.optimizer.state[p] for p in model.parameters()]
        assert all(state["step"] == STEPS and state["low_bits"].any() for state in states)
        ends.append((list(model.parameters()), states))
    assert_close(*ends, rtol=0, atol=0)

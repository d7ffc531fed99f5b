"""Trainers, which must give with wick's optimizers and back end what they give with PyTorch's."""

import accelerate
import lightning
import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.testing import assert_close

import wick

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

STEPS = 60

# ---- Hugging Face's Trainer, on a small GPT-2 with random weights ----


def gpt2(**changes):
    transformers.set_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes | changes, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def train(kind, device, folder, resume=None, steps=STEPS, model=None, **options):
    """Gives the loss at each step. The text counts upwards, which is soon learnt."""
    model = gpt2() if model is None else model
    rows = [(torch.arange(16) + start) % 32 for start in range(64)]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=steps,
        save_steps=steps // 2,
        logging_steps=1,
        learning_rate=1e-2,
        weight_decay=0.1,
        warmup_steps=5,
        use_cpu=device == "cpu",
        report_to=[],
        disable_tqdm=True,
        dataloader_pin_memory=False,
        **options,
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=[{"input_ids": row, "labels": row} for row in rows],
        optimizer_cls_and_kwargs=(kind, {"lr": 1e-2}),
    )
    trainer.train(resume)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def test_it_reaches_pytorchs_loss_and_resumes(device, tmp_path, counted):
    plain = train(torch.optim.AdamW, device, tmp_path / "plain")
    with counted(launches=STEPS):
        ours = train(wick.optim.AdamW, device, tmp_path / "ours")
    assert ours[-1] < ours[0] / 10
    assert ours == pytest.approx(plain, rel=1e-2)
    for source in ("ours", "plain"):
        checkpoint = tmp_path / source / f"checkpoint-{STEPS // 2}"
        resumed = train(wick.optim.AdamW, device, tmp_path / "resumed", str(checkpoint))
        assert resumed == pytest.approx(ours, rel=1e-2)


def test_a_model_compiled_in_place_trains_saves_and_resumes(device, tmp_path, fresh_compiler):
    """As docs/compile.md advises. The optimizer is PyTorch's, so the launches are the model's."""

    def run(folder, backend, resume=None):
        # Without dropout, since wick's masks are not eager's.
        model = gpt2(n_layer=1, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
        if backend:
            model.compile(backend=backend)
        before = wick.stats()["launches"]
        losses = train(torch.optim.AdamW, device, tmp_path / folder, resume, steps=6, model=model)
        return model, losses, wick.stats()["launches"] - before

    _, plain, plain_launches = run("plain", None)
    model, ours, launches = run("ours", "wick")
    assert plain_launches == 0 and launches >= 6 * 2  # Both passes of every step.
    assert ours == pytest.approx(plain, rel=1e-4)

    saved = {name: tmp_path / name / "checkpoint-6" for name in ("ours", "plain")}
    keys = {name: load_file(path / "model.safetensors").keys() for name, path in saved.items()}
    assert keys["ours"] == keys["plain"]
    loaded = transformers.GPT2LMHeadModel.from_pretrained(saved["ours"])
    assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0, check_device=False)

    _, resumed, resumed_launches = run("resumed", "wick", str(tmp_path / "ours" / "checkpoint-3"))
    assert resumed == pytest.approx(ours, rel=1e-4) and resumed_launches == launches // 2


@pytest.fixture(autouse=True)
def fresh_accelerate():
    """It keeps the device and the precision for the whole process."""
    yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_trainer_in_mixed_precision(gpu, precision, tmp_path):
    ours, plain = (
        train(module.AdamW, gpu, tmp_path, steps=12, **{precision: True})
        for module in (wick.optim, torch.optim)
    )
    assert ours == pytest.approx(plain, rel=1e-2)


# ---- Lightning, Fabric and Accelerate, on one layer ----

PRECISIONS = ["32-true", "64-true", "bf16-mixed", "16-mixed", "bf16-true", "16-true"]
# With these, a step depends on the gradients' size, so that wrong clipping or scaling shows.
OPTIMIZERS = {
    "AdamW": {"lr": 0.1, "eps": 0.1},
    "SGD": {"lr": 0.1, "momentum": 0.9, "dampening": 0.5},
}


class Task(lightning.LightningModule):
    """In float16, its first batch overflows."""

    def __init__(self, module, name):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.batches = torch.nn.Linear(4, 2), torch.randn(6, 8, 4) / 4
        self.batches[0] *= 40
        self.kind, self.options, self.norms = getattr(module, name), OPTIMIZERS[name], []

    def forward(self, batch):
        return self.layer(batch).float().square().mean()

    def training_step(self, batch, _):
        return self(batch)

    def configure_optimizers(self):
        optimizer = self.kind(self.parameters(), **self.options)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]

    def on_before_optimizer_step(self, optimizer):
        self.norms.append(self.layer.weight.grad.float().norm().item())


def scaled(plugins, precision, device):
    """Lightning has no scaler on the CPU unless it is handed one."""
    if precision != "16-mixed":
        return {"precision": precision}
    return {"plugins": plugins.MixedPrecision(precision, device, torch.amp.GradScaler(device))}


def assert_alike(run, precision):
    """A half has 8 bits at the least, and PyTorch rounds it several times a step."""
    tolerance = 1e-5 if precision in ("no", "32-true", "64-true") else 2**-5
    assert_close(run(wick.optim), run(torch.optim), rtol=tolerance, atol=tolerance / 4)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("name", "clipping"), [("AdamW", "norm"), ("SGD", "value")])
def test_lightning(device, precision, name, clipping, tmp_path):
    def run(module):
        task = Task(module, name)
        lightning.Trainer(
            accelerator=device,
            devices=1,
            max_epochs=2,
            gradient_clip_val=0.1,
            gradient_clip_algorithm=clipping,
            default_root_dir=tmp_path,
            barebones=True,
            **scaled(lightning.pytorch.plugins, precision, device),
        ).fit(task, torch.utils.data.DataLoader(task.batches, batch_size=None))
        return task.state_dict(), torch.tensor(task.norms).nan_to_num(posinf=0)

    assert_alike(run, precision)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_fabric(device, precision, name):
    def run(module):
        task, norms = Task(module, name), []
        how = scaled(lightning.fabric.plugins, precision, device)
        fabric = lightning.Fabric(accelerator=device, devices=1, **how)
        model, optimizer = fabric.setup(task, task.configure_optimizers()[0][0])
        for batch in task.batches:
            optimizer.zero_grad()
            fabric.backward(model(batch.to(device)))
            norms.append(fabric.clip_gradients(model, optimizer, None, 0.1, 2, False))
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        return task.state_dict(), torch.stack(norms).nan_to_num(posinf=0)

    assert_alike(run, precision)


def test_the_norm_shows_through_fabrics_wrapper():
    layer, fabric = torch.nn.Linear(1, 1, bias=False), lightning.Fabric(accelerator="cpu")
    model, optimizer = fabric.setup(layer, wick.optim.SGD(layer.parameters(), max_grad_norm=1.0))
    fabric.backward(model(torch.tensor([3.0])).sum())
    optimizer.step()
    assert optimizer.grad_norm == 3


@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler")
@pytest.mark.parametrize("precision", ["no", "bf16", "fp16"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_accelerate(device, precision, name):
    def run(module):
        task, skips = Task(module, name), []
        accelerator = accelerate.Accelerator(cpu=device == "cpu", mixed_precision=precision)
        if precision == "fp16" and device == "cpu":  # Where it would go without a scaler.
            accelerator.scaler, accelerator.native_amp = torch.amp.GradScaler(device), True
        (optimizer,), (schedule,) = task.configure_optimizers()
        model, optimizer, schedule = accelerator.prepare(task, optimizer, schedule)
        for batch in task.batches:
            optimizer.zero_grad()
            accelerator.backward(model(batch.to(device)))
            accelerator.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step(), schedule.step()
            skips.append(optimizer.step_was_skipped)
        assert skips[0] == (precision == "fp16") and not skips[-1]
        return task.state_dict(), skips, schedule.get_last_lr()

    assert_alike(run, precision)


@pytest.mark.parametrize("name", ["AdamW", "RMSprop", "Lion"])
def test_a_fused_step_skips_without_waiting_for_the_gpu(gpu, name):
    p = torch.zeros(8, device=gpu, requires_grad=True)
    optimizer, scaler = getattr(wick.optim, name)([p], fused=True), torch.amp.GradScaler(gpu)
    for factor in (1.0, torch.inf, 1.0):
        optimizer.zero_grad()
        scaler.scale(p.sum() * factor).backward()
        before = p.clone()
        torch.cuda._sleep(200_000_000)
        scaler.step(optimizer)
        assert factor == 1 or not torch.cuda.current_stream().query(), "the step waited"
        scaler.update()
        assert torch.equal(p, before) == (factor != 1)


def test_a_skipped_step_counts_on_neither_device(gpu):
    params = [torch.zeros(2, device=device, requires_grad=True) for device in (gpu, "cpu")]
    optimizer, scaler = wick.optim.AdamW(params, fused=True), torch.amp.GradScaler(gpu)
    for factor in (1.0, torch.inf):
        scaler.scale(sum(p.sum().to(gpu) for p in params) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert [optimizer.state[p]["step"].item() for p in params] == [1, 1]

"""Hugging Face's Trainer, on a small GPT-2 with random weights."""

import pytest
import torch
import transformers

import wick

STEPS = 60


def train(kind, device, folder, resume=None):
    """Gives the loss at each step. The text counts upwards, which is soon learnt."""
    transformers.set_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    rows = [(torch.arange(16) + start) % 32 for start in range(64)]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        save_steps=STEPS // 2,
        logging_steps=1,
        learning_rate=1e-2,
        weight_decay=0.1,
        warmup_steps=5,
        use_cpu=device == "cpu",
        report_to=[],
        disable_tqdm=True,
        dataloader_pin_memory=False,
    )
    trainer = transformers.Trainer(
        transformers.GPT2LMHeadModel(config),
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

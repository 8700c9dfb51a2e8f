"""Real libraries with tiny models, beside their hosts' own logs. See `run.py libraries`."""

import csv
import math
from pathlib import Path

import datasets
import lightning.pytorch as pl
import pandas as pd
import peft
import pytest
import pytorch_forecasting as forecasting
import sentence_transformers as st
import tokenizers
import torch
import transformers
import trl
from sentence_transformers.sentence_transformer import evaluation, losses

import callbacks
from tests.differential.transformers import assert_has_the_history
from tests.support.datatables import table_curves

WORDS = ["[PAD]", "[EOS]", "[UNK]", *"abcdefghij"]
TEXTS = [" ".join(WORDS[3 + (row * 3 + at) % 10] for at in range(3 + row % 4)) for row in range(16)]
OPTIONS = {
    "output_dir": "trainer",
    "max_steps": 4,
    "logging_steps": 1,
    "save_strategy": "no",
    "per_device_train_batch_size": 4,
    "per_device_eval_batch_size": 4,
    "run_name": "named",
    "eval_strategy": "steps",
    "eval_steps": 2,
    "gradient_accumulation_steps": 2,
    "use_cpu": True,
    "bf16": False,
    "report_to": "none",
    "learning_rate": 0.01,
}


def tokenizer():
    model = tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[UNK]")
    words = tokenizers.Tokenizer(model)
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="[PAD]", eos_token="[EOS]", unk_token="[UNK]"
    )


def saved(model):
    model.save_pretrained("tiny")
    tokenizer().save_pretrained("tiny")
    return "tiny"


def suite():
    return [callbacks.DatatableCallback()]


def assert_all_has_arrived(trainer):
    trainer.train()
    assert len(trainer.state.log_history) >= 7
    assert_has_the_history(table_curves(), trainer.state.log_history)
    assert callbacks.read_run("runs").name == "named"


def length(completions, **_):
    return [float(len(completion)) for completion in completions]


@pytest.mark.parametrize(
    ("method", "columns", "options", "extras"),
    [
        ("SFT", {"text": TEXTS}, {}, {}),
        ("SFT", {"text": TEXTS}, {"packing": True, "max_length": 8}, {}),
        ("DPO", {"prompt": TEXTS, "chosen": [" c d"] * 16, "rejected": [" e"] * 16}, {}, {}),
        (
            "GRPO",
            {"prompt": TEXTS},
            {"num_generations": 2, "max_completion_length": 4},
            {"reward_funcs": length},
        ),
    ],
)
def test_trl_with_peft(method, columns, options, extras):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    tokens = {"vocab_size": len(WORDS), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1}
    config = transformers.LlamaConfig(num_attention_heads=1, **sizes, **tokens)
    data = datasets.Dataset.from_dict(columns)
    trainer = getattr(trl, f"{method}Trainer")(
        model=saved(transformers.LlamaForCausalLM(config)),
        args=getattr(trl, f"{method}Config")(**OPTIONS, **options),
        train_dataset=data,
        eval_dataset=data.select(range(8)),
        processing_class=tokenizer(),
        peft_config=peft.LoraConfig(r=2, task_type="CAUSAL_LM"),
        callbacks=suite(),
        **extras,
    )
    assert_all_has_arrived(trainer)
    config = callbacks.read_run("runs").config
    trained, total = trainer.model.get_nb_trainable_parameters()
    assert (config["peft_config/default/r"], config["model/hidden_size"]) == (2, 8)
    assert (config["model/num_trainable_parameters"], config["model/num_parameters"]) == (
        trained,
        total,
    )


@pytest.mark.parametrize("has_eval_set", [True, False])
def test_sentence_transformers(has_eval_set):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=len(WORDS), num_attention_heads=1, **sizes)
    model = st.SentenceTransformer(saved(transformers.BertModel(config)), device="cpu")
    pairs = datasets.Dataset.from_dict({"anchor": TEXTS, "positive": TEXTS[::-1]})
    scores = [row / 16 for row in range(16)]
    trainer = st.SentenceTransformerTrainer(
        model,
        st.SentenceTransformerTrainingArguments(**OPTIONS),
        train_dataset=pairs,
        eval_dataset=pairs if has_eval_set else None,
        loss=losses.MultipleNegativesRankingLoss(model),
        evaluator=evaluation.EmbeddingSimilarityEvaluator(TEXTS, TEXTS[::-1], scores, name="sts"),
        callbacks=suite(),
    )
    assert_all_has_arrived(trainer)


def forecast(**logging):
    pl.seed_everything(0)
    rows = [(str(s), t, math.sin(t / 3 + s)) for s in range(2) for t in range(24)]
    series = forecasting.TimeSeriesDataSet(
        pd.DataFrame(rows, columns=["series", "time", "value"]),
        *("time", "value", ["series"]),
        max_encoder_length=6,
        max_prediction_length=2,
        time_varying_unknown_reals=["value"],
        add_relative_time_idx=True,
    )
    model = forecasting.TemporalFusionTransformer.from_dataset(
        series, hidden_size=4, log_interval=2
    )
    logging["callbacks"].append(pl.callbacks.LearningRateMonitor("step"))
    trainer = pl.Trainer(max_epochs=2, log_every_n_steps=1, accelerator="cpu", **logging)
    trainer.fit(model, *(series.to_dataloader(train, 12) for train in (True, False)))


def test_pytorch_forecasting():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    forecast(callbacks=[], logger=[pl.loggers.TensorBoardLogger("a"), pl.loggers.CSVLogger("b")])
    forecast(callbacks=suite(), logger=callbacks.LightningLogger())
    curves = table_curves()
    with Path("b/lightning_logs/version_0/metrics.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for name in rows[0].keys() - {"step", "epoch"}:
        phase, rest = ("eval", name[4:]) if name.startswith("val_") else ("train", name)
        key = f"{phase}/{rest.removeprefix('train_')}"
        points = [
            (int(row["step"]) + 1, pytest.approx(float(row[name]))) for row in rows if row[name]
        ]
        assert curves[key.removesuffix("_step") if phase == "train" else key] == points, name

    events = EventAccumulator("a/lightning_logs/version_0", {"images": 0}).Reload()
    figures = sum(len(events.Images(tag)) for tag in events.Tags()["images"])
    assert len(list(callbacks.read_run("runs").items())) == figures > 0

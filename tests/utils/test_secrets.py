"""What is hidden and what stays readable. Keys are built, so that no file seems to hold one."""

import json
import random
import shlex
import string
import sys
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callbacks._utils.config import flatten_config
from callbacks._utils.secrets import arguments_without_secrets, without_secrets
from callbacks._utils.text import safe_to_show


def made_up(seed, length=24, letters=string.ascii_letters + string.digits):
    return "7" + "".join(random.Random(seed).choices(letters, k=length - 1))


X = made_up(0, 36)
UPPER = made_up(1, 16, string.ascii_uppercase)
HEX = made_up(2, 40, "0123456789abcdef")
FORMS = [
    *(f"gh{kind}_{X}" for kind in "pousr"),
    *(f"xox{kind}-1234-5678-{X}" for kind in "bpar"),
    *(prefix + X for prefix in ("github_pat_11_", "xapp-1-", "hf_", "sk-ant-api03-", "glpat-")),
    *(prefix + X for prefix in ("wandb_v1_", "AIza", "ya29.", f"eyJ{UPPER}.eyJ{UPPER}.")),
]
TEXTS = [
    *(f"it refused {form}." for form in FORMS),
    f"\x1b[31mhf_{X}",
    f"could not connect to postgresql+psycopg://me:{X}@db:5432/x",
    f"redis://:{X}@cache and amqp://me@corp:a@b/{X}@queue",
    f"https://{X}@git.example/repo and https://{X}:x-oauth-basic@git.example",
    f"403 for https://store.example/a?X-Amz-Signature={X}&b=1",
    f"https://hooks.slack.com/services/T0/B0/{X}",
    f"Max retries exceeded with url: /services/T01/B01/{X} (Caused by",
    f"https://discord.com/api/webhooks/123/{X}",
    f"python serve.py --api-key {X} --lr 0.1",
    f"Command '['login', '--token', '{X}']' returned 1",
    f"Cookie: theme=dark; session={X}",
    f"{{'Cookie': 'session={X}'}}",
    f"-H 'Authorization: Basic {X}'",
    f"Namespace(lr=0.1, hf_token='{X}')",
    json.dumps(json.dumps({"apiKey": X})),
    f"Server=db;Pwd={X};Database=x",
    f"AWS_SECRET_ACCESS_KEY={X}",
    f"Invalid token {X}",
    f"404 for url: https://api.telegram.org/bot123456789:{X}/sendMessage",
    f"curl -s -u me:{X} https://host/data",
    f"sv=2020&sig={X}",
    f"db_pw={X} gsk_{X}",
    f"Incorrect API key: {X}.",
    "-----BEGIN {0} KEY-----\n{1}\n{1}==\n-----END {0} KEY-----".format("PRIVATE", X),
    "x" * 8180 + f" password={X} " + "x" * 20_000,
]


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_a_secret_in_text_is_hidden(text):
    shown = without_secrets(text)
    assert X[:12] not in shown and X[-12:] not in shown
    assert without_secrets(shown) == shown


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgres://me:pw@db/x?sslmode=require", "postgres://***@db/x?sslmode=require"),
        ("run --password dragon --lr 0.1", "run --password *** --lr 0.1"),
        ("host=db password=dragon user=me", "host=db password=*** user=me"),
        ("db:\n  password: dragon\n  user: me", "db:\n  password: ***\n  user: me"),
        (f"id AKIA{UPPER}.", "id ***."),
    ],
)
def test_the_text_around_a_secret_stays(text, shown):
    assert without_secrets(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        'login(token=args.hf_token, password=os.environ["PASSWORD"], api_key=api_key)',
        "Pass `token=True`, or log in and pass `token=<your_token>`.",
        "in hf_hub_download, from hf_model_name_or_path",
        "KeyError: 'model.layers.10.self_attn.q_proj.weight'",
        "Missing key: encoder.layer11.attention.key.weight",
        "Bad password: try again. Pass --token to log in. The secret: patience is all.",
        "step 5: train/pass=0.75  train/secret=0.5  tokens=128  token=50256",
        f"/cache/models--gpt2/snapshots/{HEX}/config.json at commit {HEX}",
        "ssh://git@host/repo hf://datasets/a@main http://host:8080/a@b https://h/x?split=train",
        "hf_BertForSequenceClassification and sk-learn_random_forest",
        "task-classification-long-name and sk-learn-random-forest",
        "AddedToken(pad_token='PAD', eos_token='<|im_end|>', key='accuracy')",
    ],
)
def test_harmless_text_stays(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize(
    ("config", "flat"),
    [
        ({"cmd": "serve --api-key X --lr 1"}, {"cmd": "serve --api-key *** --lr 1"}),
        ({"args": ["--token", "X", "--lr", "1"]}, {"args": ["--token", "***", "--lr", "1"]}),
        ({"args": ["--password", 1234, "--token"]}, {"args": ["--password", "***", "--token"]}),
        (
            {"headers": {"Cookie": "a=b", "Accept": "c"}},
            {"headers/Cookie": "***", "headers/Accept": "c"},
        ),
        ({"headers": [("X-Api-Key", "X")]}, {"headers": [["X-Api-Key", "***"]]}),
        ({"a": FORMS[1], "b": FORMS[5], "c": HEX}, dict.fromkeys("abc", "***")),
        ({"key": "hunter2", "my_token": "my-own-token-1"}, {"key": "***", "my_token": "***"}),
        ({"opts": ["DB.PASSWORD", X, "LR", "1"]}, {"opts": ["DB.PASSWORD", "***", "LR", "1"]}),
        ({"columns": ["password", "email"]}, {"columns": ["password", "email"]}),
        (
            {"env": [{"name": "API_KEY", "value": X}]},
            {"env": [str({"name": "API_KEY", "value": "***"})]},
        ),
        (
            {"jwt": X, "github_pat": made_up(3), "pw": "a"},
            dict.fromkeys(("jwt", "github_pat", "pw"), "***"),
        ),
        ({"comet_key": "3f2b8c1e-7a4d-4e9b-b6c2-9d1e0f5a7c3b"}, {"comet_key": "***"}),
        ({"mix": {f"s3://me:{X}@a": 1}}, {"mix/s3://***@a": 1}),
        ({"note": f"it is {X}", "password": X}, {"note": "it is ***", "password": "***"}),
    ],
)
def test_a_config_hides_its_secrets(config, flat):
    assert flatten_config(config) == flat


def test_harmless_settings_stay():
    settings = {
        "pad_token": "PAD",
        "eos_token": "<\uff5cend▁of▁sentence\uff5c>",
        "unk_token": "@@UNKNOWN@@",
        "metric/key": "accuracy",
        "best/key": "eval/rouge1",
        "feature_key": "resnet50",
        "forward_pass": "fused",
        "backward_pass": "recompute_activations",
        "class_token": "learned",
        "ssh_key": "~/.ssh/id_rsa",
        "password_file": "/run/db1",
        "cache_key": X,
        "model_key": "Llama-3.1-8B-Instruct",
        "data_key": "imagenet2012_subset",
        "sort_key": "created_at_20240101",
        "token_budget": "1000000000",
        "key_dtype": "float8_e4m3fn",
        "response_token": "### Response:",
        "use_auth": "yes",
        "checksum": HEX,
        "model": f"/hub/snapshots/{HEX}",
        "code": f"git+https://host/a@{HEX}",
        "git_sha": HEX,
        "hub_token": "<HUB_TOKEN>",
        "api_key": None,
        "args": ["--pad_token", "PAD"],
    }
    assert flatten_config(settings) == settings


def test_a_secret_is_hidden_wherever_else_it_turns_up(monkeypatch):
    secrets = [made_up(seed) for seed in range(10, 15)] + ["p@ss 'w\\ord\"1"]
    text = " ".join([*secrets, repr(secrets[5]), quote(secrets[5], safe="")])
    assert without_secrets(text) == text
    monkeypatch.setenv("SOME_SERVICE_TOKEN", secrets[0])
    monkeypatch.setenv("DATABASE_URL", f"mysql://me:{secrets[1]}@db")
    monkeypatch.setattr(sys, "argv", ["train.py", "--api-key", secrets[2]])
    without_secrets(f"Authorization: Bearer {secrets[3]}")
    flatten_config({"Cookie": f"a={secrets[4]}; b=dark", "password": secrets[5]})
    assert without_secrets(text) == "*** *** *** *** *** *** '***' ***"


def test_a_short_password_and_a_harmless_variable_hide_nothing_else(monkeypatch):
    variables = {"DB_PASSWORD": "test", "PWD": "/data/a1b2c3d4", "SSH_AUTH_SOCK": "/tmp/a1b2c3d4"}
    variables |= {"TOKENIZERS_PARALLELISM": "false", "GOOGLE_CREDENTIALS": "/keys/a1b2.json"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert without_secrets(text := " ".join(variables.values())) == text


@given(st.text(string.ascii_letters + string.digits + "!#%&()+,./:;=?@^_~-", max_size=12))
def test_a_password_of_any_characters_leaves_no_trace(tail):
    password = f"Zq7{tail}9Zq"
    command = arguments_without_secrets([f"--db.password={password}", "--secret", password])
    assert shlex.join(command) == "'--db.password=***' --secret '***'"
    assert without_secrets(f"denied for {password!r}") == "denied for '***'"


@given(st.text(st.characters(max_codepoint=0xFF) | st.characters()))
def test_no_text_can_steer_a_terminal(text):
    shown = safe_to_show(text).encode().decode()
    assert not [c for c in shown if (c < " " and c not in "\n\t") or "\x7f" <= c <= "\x9f"]


def test_the_real_configs_of_the_libraries_stay_as_they_are(monkeypatch):
    import lightning
    import stable_baselines3
    import tokenizers
    import transformers
    import xgboost
    from hydra import compose, initialize
    from omegaconf import OmegaConf

    from callbacks._utils import config as module

    special = {f"{name}_token": name.upper() for name in ("pad", "unk", "bos", "eos", "mask")}
    words = tokenizers.Tokenizer(tokenizers.models.WordPiece({"UNK": 0}, unk_token="UNK"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special)
    with initialize(version_base=None):
        hydra = OmegaConf.to_container(compose(return_hydra_config=True))
    trees = xgboost.train({}, xgboost.DMatrix([[0], [1]], [0, 1], nthread=1), 1)
    configs = {
        "arguments": transformers.TrainingArguments("out", use_cpu=True).to_dict(),
        "models": {"gpt2": transformers.GPT2Config(), "llama": transformers.LlamaConfig()},
        "tokenizer": tokenizer.special_tokens_map | json.loads(words.to_str()),
        "lightning": vars(lightning.pytorch.callbacks.ModelCheckpoint(monitor="val/f1")),
        "xgboost": json.loads(trees.save_config()),
        "agent": vars(stable_baselines3.PPO("MlpPolicy", "CartPole-v1", device="cpu")),
        "hydra": hydra,
    }
    flat = flatten_config(configs)
    monkeypatch.setattr(module, "without_secrets", lambda config: config)
    monkeypatch.setattr(module, "hidden_if_secret", lambda name, value: value)
    assert len(flat) > 350 and flat["tokenizer/pad_token"] == "PAD"  # Older ones have fewer.
    assert (
        json.dumps(flat, indent=0).splitlines()
        == json.dumps(flatten_config(configs), indent=0).splitlines()
    )

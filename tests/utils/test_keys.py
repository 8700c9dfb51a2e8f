import pytest
from hypothesis import given
from hypothesis import strategies as st

from callbacks.values.keys import KeyFilter, Scope, curve_key

TRAIN, EVAL, TEST = Scope(), Scope("eval"), Scope("test")


@pytest.mark.parametrize(
    ("name", "scope", "key"),
    [
        ("loss", TRAIN, "train/loss"),
        ("train_loss", EVAL, "train/loss"),
        ("val_loss", TRAIN, "eval/loss"),
        ("val/loss", EVAL, "eval/loss"),
        ("valid_loss", EVAL, "eval/loss"),
        ("validation_loss", TEST, "eval/loss"),
        ("eval_loss", EVAL, "eval/loss"),
        ("test_loss", EVAL, "test/loss"),
        ("loss", TEST, "test/loss"),
        ("value", TRAIN, "train/value"),
        ("testing_rate", TRAIN, "train/testing_rate"),
        ("val_", TRAIN, "train/val_"),
        ("grad/norm", TRAIN, "grad/norm"),
        ("grad/norm", EVAL, "eval/grad/norm"),
        ("val_loss", Scope("eval", "wiki"), "eval/wiki/loss"),
        ("eval/wiki/loss", Scope("eval", "wiki"), "eval/wiki/loss"),
        ("loss", Scope(whole_epoch=True), "train/loss_epoch"),
        ("loss_epoch", Scope(whole_epoch=True), "train/loss_epoch"),
        ("val_loss", Scope(whole_epoch=True), "eval/loss"),
    ],
)
def test_a_name_becomes_its_key(name, scope, key):
    assert curve_key(name, scope) == key


@given(
    st.text(st.characters(), min_size=1),
    st.sampled_from([TRAIN, EVAL, TEST, Scope("eval", "set"), Scope(whole_epoch=True)]),
)
def test_a_key_is_its_own_key_and_can_be_encoded(name, scope):
    key = curve_key(name, scope)
    assert curve_key(key, scope) == key
    assert b"/" in key.encode()


def test_a_pattern_also_matches_a_key_with_glob_characters_as_written():
    keys = KeyFilter(["train/iou[car]", "eval/*"], "*/loss")
    passed = [
        key for key in ("train/iou[car]", "train/x", "eval/loss", "eval/a/b") if keys.passes(key)
    ]
    assert passed == ["train/iou[car]", "eval/a/b"]

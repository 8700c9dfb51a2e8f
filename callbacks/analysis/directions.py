"""Which way a metric is better, by its name."""

import re

_LOWER = (
    "loss(?:es)?|err(?:or)?s?|perplexity|ppl|nll|r?ms[l]?e|mae|s?mape|mase|medae|[wcp]er|ter|eer|fid|kid|"
    "fvd|bp[bcdt]|[em]ce|rmsce|brier|crps|pinball|(?:cross ?|x)entropy|xent|b?ce|kld?|divergence|"
    "deviance|distance|hinge|huber|lpips|hausdorff|epe|abs rel|regret|cost|latency|fpr|fnr|l[12]|"
    r"\w+loss|merror|logcosh|false (?:posi|nega)tives?"
)
_HIGHER = (
    r"acc(?:uracy)?|f ?(?:1|beta|score|measure)|precision|recall|sensitivity|specificity|"
    r"(?:roc|pr)? ?auc(?:pr)?|auroc|auprc|m?a[pr]|m?iou|jaccard|dice|mcc|matthews|kappa|r ?2|"
    r"explained variance|(?:sacre)?bleu|rouge\w*|meteor|chrf|cider|bertscore|exact match|em|"
    r"ndcg|mrr|hits?|hit rate|psnr|(?:ms)?ssim|s[dn]r|pesq|stoi|corr(?:elation|coef)?|pearsonr?|"
    r"spearmanr?|(?:log ?)?likelihood|elbo|rew(?:ard)?s?|returns?|success|win rate|top ?\d*|pass|"
    r"inception score|silhouette|tpr|throughput|per sec(?:ond)?"
)
# These say nothing of quality, whatever else is in the name.
_NEITHER = "std|var|scale|weight|coef|count|norm|len(?:gth)?"
_NEGATED = "neg(?:ative)?(?= .)"
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


def is_lower_better(key: str) -> bool | None:
    """None if the name does not say. Its last part that does decides: `losses/accuracy`."""
    for part in reversed(key.split("/")):
        # With its capitals as they are, `mIoU` and `valLoss` need one spelling each.
        pieces = [" ".join(re.findall(r"[a-z]+\d*|\d+", part.lower()))]
        pieces.append(" ".join(_WORDS.findall(part)).lower())
        text = " | ".join(pieces)
        if _has(_NEITHER, text):
            return None
        if _has(_LOWER, text) or _has(_HIGHER, text):
            return _has(_LOWER, text) != _has(_NEGATED, text)
    return None


def _has(words: str, text: str) -> bool:
    return bool(re.search(rf"\b(?:{words})\b", text))

"""Which way a metric is better, by its name."""

import re

_WORDS_OF = {
    "loss": r"\w*loss(?:es)?|m?err(?:or)?s?",
    "lower": (
        r"perplexity|ppl|nll|r?msl?e|mae|s?mape|mase|medae|[wcte]er|per$|[fk]id|fvd|bp[bcdt]|"
        r"[em]ce|rmsce|brier|crps|pinball|(?:cross ?|x)entropy|xent|b?ce|kld?|divergence|deviance|"
        r"distance|hinge|huber|lpips|hausdorff|epe|abs rel|regret|cost|latency|f[pn]r|l ?[12]|"
        r"logcosh|false (?:posi|nega)tives?"
    ),
    "higher": (
        r"acc(?:uracy| norm)?|f ?(?:1|beta|score|measure)|precision|recall|sensitivity|specificity|"
        r"(?:roc|pr)?auc(?:pr)?|auroc|auprc|m?a[pr]|m?iou|(?:jaccard|dice)(?: coef\w*)?|mcc|"
        r"matthews|kappa|r ?2|explained variance|(?:sacre)?bleu|rouge\w*|meteor|chrf|cider|"
        r"bertscore|exact match|em|ndcg|mrr|hits?|psnr|(?:ms)?ssim|s[dn]r|pesq|stoi|"
        r"corr(?:elation)?(?: ?coef\w*)?|pearsonr?|spearmanr?|(?:log)?likelihood|elbo|"
        r"rew(?:ard)?s?|returns?|success|win rate|top ?\d+|pass|inception score|silhouette|tpr|"
        r"throughput|per sec(?:ond)?"
    ),
    # These say nothing of quality, whatever comes before them.
    "neither": r"std|var|scale|weight|coef\w*|count|norm|len(?:gth)?|entropy",
}
_KNOWN = re.compile("|".join(rf"\b(?P<{kind}>{words})\b" for kind, words in _WORDS_OF.items()))
_NEGATED = re.compile(r"^((train|val\w*|eval|test|mean) )*neg(ative)? ")
_CAMEL_CASE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


def is_lower_better(key: str) -> bool | None:
    """None if the name does not say. Its last part that does decides: `losses/accuracy`."""
    for part in reversed(key.split("/")):
        # `mIoU` is one word, and `valAcc` two.
        for words in (re.findall(r"[a-z]+\d*|\d+", part.lower()), _CAMEL_CASE.findall(part)):
            text = " ".join(words).lower()
            if kinds := [match.lastgroup for match in _KNOWN.finditer(text)]:
                if kinds[-1] == "neither":
                    return None
                return ("loss" in kinds or kinds[-1] == "lower") != bool(_NEGATED.match(text))
    return None

"""The kernels' part of a diagnosis in Markdown. The caller lends its escaping and layout."""

from collections.abc import Callable, Iterable, Sequence

from nsysan._base.units import percent
from nsysan._render import kernel_phrases as words
from nsysan._results.advice import Advice, Opportunity
from nsysan._results.measures import Compute


def kernel_blocks(
    compute: list[Compute],
    found: list[Opportunity],
    text: Callable[[str], str],
    table: Callable[[Sequence[str], Iterable[Sequence[str]]], str],
    advice: Callable[[Advice], str],
) -> list[str]:
    blocks = [f"**Kernels:** {text(words.compute_line(compute))}"] if compute else []
    if sentence := words.in_vain(found):
        return [*blocks, text(sentence)]
    if found:
        rows = [[each.title, words.outcome(each), words.limit(each)] for each in found]
        blocks += ["#### Faster kernels", table([words.basis(found), "predicted", ""], rows)]
    for each in found:
        blocks += [
            f"##### {each.id} ({text(percent(each.share))} of compute)",
            "\n".join(f"- {text(line)}" for line in each.evidence),
            advice(each.advice),
            f"**Numerics:** {text(each.numerics)}",
        ]
    return blocks

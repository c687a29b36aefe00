from nsysan._render import phrases
from nsysan._render.terminal import parts
from nsysan._results.diagnosis import Prediction


def show(result: Prediction) -> None:
    console = parts.opening(result)
    if result.fixes:
        console.print()
    for effect in result.fixes:
        gain = phrases.UNKNOWN if effect.gain is None else f"{effect.gain - 1:+.1%}"
        parts.hanging(console, f"  {effect.fix:<21}{gain:>8}  ", effect.note or "beside the rest")
    if result.assumptions:
        console.print("\nAssumptions:")
    for assumption in result.assumptions:
        parts.hanging(console, "  - ", assumption)

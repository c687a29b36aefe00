"""What every result has."""

from dataclasses import asdict, dataclass, fields
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from nsysan._model.events import Notice

if TYPE_CHECKING:
    import pandas as pd

SCHEMA = 1


@dataclass(frozen=True)
class Window:
    kind: Literal["steps", "gpu", "range"]
    start_ns: int
    end_ns: int
    steps_left_out: int = 0  # warm-up


@dataclass(frozen=True)
class Budget:
    compute_ns: int
    communication_ns: int
    copy_ns: int
    idle_ns: int

    @property
    def total_ns(self) -> int:
        return self.compute_ns + self.communication_ns + self.copy_ns + self.idle_ns

    def _parts(self) -> dict[str, int]:
        return {name.removesuffix("_ns"): getattr(self, name) for name in field_names(Budget)}


@dataclass(frozen=True)
class DeviceBudget(Budget):
    device: int
    name: str | None
    start_ns: int
    end_ns: int
    step_count: int | None


@dataclass(frozen=True)
class TraceInfo:
    file: str
    format: str
    gpus: list[str | None]
    step_count: int | None
    steps_per_s: float | None


def field_names(row_type: type) -> list[str]:
    return [column.name for column in fields(row_type)]


class Tabular:
    _TABLE: ClassVar[tuple[str, type]]  # the field that holds the rows, and their type

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"schema": SCHEMA, **asdict(self)}  # type: ignore[call-overload]

    @property
    def table(self) -> "pd.DataFrame":
        """What `--csv` prints."""
        import pandas as pd

        return pd.DataFrame(self._rows(), columns=self._columns())

    def _rows(self) -> list[dict[str, Any]]:
        return [asdict(row) for row in getattr(self, self._TABLE[0])]

    def _columns(self) -> list[str]:
        return field_names(self._TABLE[1])

    def _headline(self) -> str:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        warnings = "".join(f"<li>{escape(w.message)}</li>" for w in getattr(self, "warnings", ()))
        table = self.table.to_html(index=False, max_rows=40, escape=True)
        return f"<p><b>{escape(self._headline())}</b></p>{table}<ul>{warnings}</ul>"


@dataclass(frozen=True)
class Result(Tabular):
    trace: TraceInfo
    window: Window
    warnings: list[Notice]

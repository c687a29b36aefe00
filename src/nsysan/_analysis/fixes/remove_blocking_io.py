"""Save without holding up the loop."""

from nsysan._analysis.fixes.fix import Fix
from nsysan._analysis.fixes.routes import Words
from nsysan._analysis.replay.chain import Chain, RowKind, Spent
from nsysan._analysis.replay.edits import Setting, remove, unblock

_CODE = """\
from nsysan.torch import BackgroundSaver
saver = BackgroundSaver()  # before the loop
saver.save(state, path)  # for torch.save(state, path)
saver.wait()  # after the loop"""


def _edit(chain: Chain, setting: Setting) -> bool:
    found, saves = remove(chain, Spent.IO), chain.where(RowKind.SAVE)
    if setting.scenario.snapshot:
        unblock(chain, saves, setting)
    else:
        chain.drop(saves)
    return found


FIX = Fix(
    id="remove_blocking_io",
    title="Write in the background",
    label="no blocking I/O",
    routes=(
        Words("Raise `every_n_train_steps` of the ModelCheckpoint.", only=("lightning",)),
        Words("Raise `save_steps` in TrainingArguments.", only=("transformers",)),
        Words(
            "The file stays the same. The GPU needs room for a copy of the state meanwhile.",
            _CODE,
            only=("pytorch",),
        ),
        Words("Or less often."),
    ),
    seen=("file_io",),
    edit=_edit,
    order=52,
    moot="the steps do no file I/O",
    assumes="Copying, serialising and writing all leave the loop. "
    "The low end keeps a pinned copy of what is saved.",
)

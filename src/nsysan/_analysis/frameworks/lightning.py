from nsysan._analysis.frameworks.framework import Framework, Trap

_RARER = "Raise the Trainer's `log_every_n_steps`, and log without `prog_bar=True`."
FRAMEWORK = Framework(
    "lightning",
    packages=("lightning", "pytorch_lightning", "lightning_fabric"),
    loop="(^|/)(pytorch_lightning/|lightning/(?!fabric/))",
    options=("the Trainer", r"(pytorch_)?lightning\.(.*\.)?Trainer"),
    traps=(Trap("host_sync", "(pytorch_)?lightning/", "Log less often", _RARER, in_its_loop=True),),
)

from nsysan._analysis.frameworks.framework import Framework, Trap

FRAMEWORK = Framework(
    "transformers",
    packages=("transformers",),
    loop="transformers/trainer",
    options=("TrainingArguments", r"transformers\..*TrainingArguments|trl\..*Config"),
    traps=(
        Trap(
            "host_sync",
            "transformers/trainer",
            "Stop the Trainer's check for NaN",
            "Give TrainingArguments `logging_nan_inf_filter=False`.",
            call="^bool|^$",
        ),
        Trap(
            "host_sync",
            "transformers/(masking|modeling_attn_mask)_utils",
            "Leave out the attention mask",
            "That is right only where nothing is padded. With `use_cache=False` the model then "
            "looks for packed sequences instead, which also waits.",
        ),
        Trap(
            "allocator_churn",
            None,
            "Keep the allocator's cache",
            "Leave `torch_empty_cache_steps` unset.",
        ),
    ),
)

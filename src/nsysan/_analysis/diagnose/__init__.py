"""From the ledger to findings, a verdict, a plan and predictions."""

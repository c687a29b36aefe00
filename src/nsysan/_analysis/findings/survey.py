"""The findings of every device, with what they rest on."""

from dataclasses import dataclass

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.findings.advice import Practice
from nsysan._analysis.findings.build import device_findings, find_practice
from nsysan._analysis.findings.tally import Tally, tally
from nsysan._results.diagnosis import Finding


@dataclass(frozen=True)
class Survey:
    attribution: Attribution
    tallies: dict[int, Tally]
    practices: dict[int, Practice]
    findings: list[Finding]  # the costliest first


def survey(attribution: Attribution) -> Survey:
    devices = attribution.study.devices
    tallies = {device: tally(attribution, device) for device in devices}
    practices = {device: find_practice(attribution, device, tallies[device]) for device in devices}
    findings = [
        finding
        for device in devices
        for finding in device_findings(attribution, device, tallies[device], practices[device])
    ]
    return Survey(attribution, tallies, practices, sorted(findings, key=lambda f: -f.cost_ns))

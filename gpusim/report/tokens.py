"""The answers of `gpusim check` about a Tile IR kernel, and the files that it writes."""

from pathlib import Path

from gpusim.frontends.tileir import Tokens, verify_tokens
from gpusim.frontends.tileir.analysis import explain_tokens
from gpusim.frontends.tileir.conflicts import Assumptions
from gpusim.support.diagnostics import errors
from gpusim.support.files import read_json, write_atomically
from gpusim.support.text.answer import Answer


def explain_and_save(tokens: Tokens, rewrite: Path | None, certificate: Path | None) -> Answer:
    """Explain a kernel's tokens, and write its rewrite and, if it has no race, its certificate."""
    answer = explain_tokens(tokens)
    if rewrite:
        write_atomically(rewrite, tokens.rewritten())
        answer.facts["rewritten"] = str(rewrite)
    if certificate and not errors(tokens.findings):
        tokens.save_certificate(certificate)
        answer.facts["certificate"] = str(certificate)
    return answer


def explain_verification(source: Path, certificate: Path) -> Answer:
    """Say whether a certificate holds for a kernel, and under which assumptions."""
    if findings := verify_tokens(source, certificate):
        return Answer("The certificate is rejected.", findings=findings)
    proof = read_json(certificate)
    assumptions = Assumptions(proof["aliases"], proof["given"]).in_words()
    return Answer("The certificate is accepted.", notes=[f"assumed: {x}" for x in assumptions])

"""Chat Completions against a mock provider, beside nginx and TensorZero."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import peer
import prompts
import provider
from ledger import Evidence
from measure import Subject, Suite, Table, Wrk
from rig import Credentials, Rig, Server, call


@dataclass(frozen=True)
class Case:
    label: str
    prompt_bytes: int
    streamed: bool = False

    @property
    def model(self) -> str:
        return "streamed" if self.streamed else "plain"


WORK = {
    "small": Case("1 kB", 1_000),
    "large": Case("400 kB", 400_000),
    "stream": Case("1 kB, streamed", 1_000, streamed=True),
}


def table(rig: Rig, case: Case, servers: dict[str, Server], credentials: Credentials) -> Table:
    def subject(name: str, base_path: str, model: str, evidence: Evidence | None = None) -> Subject:
        server, path = servers[name], f"{base_path}/chat/completions"
        body = prompts.request(model, case.prompt_bytes, case.streamed)
        reply = call(server.port, "POST", path, credentials.tokens[0], body)
        if not provider.is_whole(reply, case.streamed):
            sys.exit(f"{name} gave a wrong answer for {case.label}:\n{reply}")
        file = rig.folder / f"{name}-{case.model}-{case.prompt_bytes}.json"
        file.write_bytes(body)
        return Subject(name, Wrk(server.url(path), credentials, ["model", str(file)]), evidence)

    settled = Evidence("usage.settled", model=case.model, cost_micros=provider.COST_MICROS)
    nginx = subject("nginx", provider.base_path(case.model), case.model)
    tensorzero = subject("TensorZero", peer.BASE_PATH, peer.MODEL_PREFIX + case.model)
    checkrein = subject("Checkrein", "/v1", case.model, settled)
    return Table(case.label, [nginx, tensorzero, checkrein], tensorzero)


def suite(rig: Rig, work: Sequence[str]) -> Suite:
    cases, mock = [WORK[name] for name in work], provider.start(rig)
    models = {case.model: mock.url(provider.base_path(case.model)) for case in cases}
    servers = {
        "nginx": rig.proxy(mock),
        "TensorZero": peer.start(rig, models),
        "Checkrein": rig.gateway(mock),
    }
    credentials = rig.credentials(servers["Checkrein"])
    return Suite([table(rig, case, servers, credentials) for case in cases], servers)

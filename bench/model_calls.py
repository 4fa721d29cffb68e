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


@dataclass(frozen=True)
class Caller:
    rig: Rig
    case: Case
    credentials: Credentials

    def subject(
        self, name: str, server: Server, base_path: str, model: str, evidence: Evidence | None = None
    ) -> Subject:
        case, path = self.case, f"{base_path}/chat/completions"
        body = prompts.request(model, case.prompt_bytes, case.streamed)
        reply = call(server.port, "POST", path, self.credentials.tokens[0], body)
        if not provider.is_whole(reply, case.streamed):
            sys.exit(f"{name} gave a wrong answer for {case.label}:\n{reply}")
        file = self.rig.folder / f"{name}-{case.model}-{case.prompt_bytes}.json"
        file.write_bytes(body)
        return Subject(name, Wrk(server.url(path), self.credentials, ["model", str(file)]), evidence)

    def checkrein(self, gateway: Server) -> Subject:
        settled = Evidence("usage.settled", model=self.case.model, cost_micros=provider.COST_MICROS)
        return self.subject("Checkrein", gateway, "/v1", self.case.model, settled)

    def table(self, servers: dict[str, Server]) -> Table:
        model = self.case.model
        nginx = self.subject("nginx", servers["nginx"], provider.base_path(model), model)
        tensorzero = self.subject(
            "TensorZero", servers["TensorZero"], peer.BASE_PATH, peer.MODEL_PREFIX + model
        )
        return Table(self.case.label, [nginx, tensorzero, self.checkrein(servers["Checkrein"])], tensorzero)


def alone(rig: Rig, case: Case) -> tuple[Subject, Server]:
    """Checkrein with no peer beside it."""
    gateway = rig.gateway(provider.start(rig))
    return Caller(rig, case, rig.credentials(gateway)).checkrein(gateway), gateway


def suite(rig: Rig, work: Sequence[str]) -> Suite:
    cases, mock = [WORK[name] for name in work], provider.start(rig)
    models = {case.model: mock.url(provider.base_path(case.model)) for case in cases}
    servers = {
        "nginx": rig.proxy(mock),
        "TensorZero": peer.start(rig, models),
        "Checkrein": rig.gateway(mock),
    }
    credentials = rig.credentials(servers["Checkrein"])
    return Suite([Caller(rig, case, credentials).table(servers) for case in cases], servers)

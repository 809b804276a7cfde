import json
from pathlib import Path

from bp_replication.rules import Rule

BOOST = json.loads((Path(__file__).parent / "params.json").read_text())["boost"]


class Mine(Rule):
    rate: float = 0.1

    def step(self, weight, state):
        return -self.rate * BOOST * weight.gradient, self.rate, state

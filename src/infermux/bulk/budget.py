"""`max_cost`: a request goes only if the limit would hold with it, and all those under way, at their dearest."""

import math

from infermux.bulk.prices import Prices
from infermux.engine import estimate
from infermux.engine.call import Call

_PROMPT_MARGIN = 2


class Budget:
    def __init__(self, limit: float | None, prices: Prices, spent: float, dearest: float | None) -> None:
        self.limit = math.inf if limit is None else limit
        self.spent = spent
        self._prices = prices
        self._dearest = dearest
        self._reserved = 0.0
        self._open = 0

    def reserve(self, call: Call) -> float | None:
        """What was set aside for the call, or None if it must not go now."""
        if self.limit == math.inf:
            return 0
        # Without max_tokens the only bound is the dearest answer so far, so the first one goes alone.
        if self._dearest is None and self._open:
            return None
        price = self._prices.required(call.model)
        most = max(
            price(_PROMPT_MARGIN * estimate.prompt_tokens(call), 0, estimate.answer_tokens(call, 0)), self._dearest or 0
        )
        if self.spent + self._reserved + most > self.limit * (1 + 1e-9):
            return None
        self._reserved += most
        self._open += 1
        return most

    def forget_reservations(self) -> None:
        """When nothing is under way: calls that were withdrawn are never settled."""
        self._reserved, self._open = 0.0, 0

    def settle(self, reserved: float, cost: float | None, *, answered: bool) -> float:
        """What the call counts as having cost. An answer with no usage counts as all that was set aside."""
        charge = cost if cost is not None else reserved if answered else 0
        self.spent += charge
        if self.limit != math.inf:
            self._open -= 1
            self._reserved -= reserved
            if answered:
                self._dearest = max(self._dearest or 0, charge)
        return charge

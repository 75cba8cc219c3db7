"""The worker check of a stream that begins on Ray. It runs beside the evaluations, so that no worker waits for it."""

from __future__ import annotations

import contextlib
import threading
from concurrent.futures import Future, wait

import numpy as np

from raypga.core.population import Population
from raypga.evaluation.interrupts import allow_interrupt
from raypga.runtime.backend_manager import BackendManager
from raypga.search.noise import NoiseDetector


class FirstWaveCheck:
    """A thread evaluates one genome in this process. Only a difference, or noise, needs evaluations made alone."""

    def __init__(self, manager: BackendManager, is_needed: bool, can_use_thread: bool) -> None:
        self._can_use_thread = can_use_thread
        self._manager, self._is_needed = manager, is_needed and manager.should_check_pilot
        self._detector: NoiseDetector | None = None
        self._scores: Future[np.ndarray] | None = None

    def start_check(self, sample: Population) -> None:
        if not self._is_needed:
            return
        self._detector = NoiseDetector(sample)
        if self._manager.policy.can_evaluate_in_caller and len(self._detector.sample.genomes):
            self._scores = Future()
            arguments = (self._detector.sample.genomes[:1], self._scores)
            if self._can_use_thread:
                threading.Thread(target=self._evaluate_genome, args=arguments, name="raypga-check", daemon=True).start()
            else:
                self._evaluate_genome(*arguments)

    def wait_for_thread(self) -> None:
        with contextlib.suppress(KeyboardInterrupt), allow_interrupt():
            wait([self._scores] if self._scores else [])

    def _evaluate_genome(self, genomes: np.ndarray, future: Future[np.ndarray]) -> None:
        try:
            future.set_result(self._manager.evaluate_in_caller(genomes)[0])
        except BaseException as error:
            future.set_exception(error)

    def needs_serial_check(self, has_detected_noise: bool, should_wait: bool) -> bool:
        """Return whether `compare_serially` must tell noise from a race or from state that the workers lack."""
        if self._detector is None:
            return False
        if (future := self._scores) and (future.done() or should_wait or has_detected_noise):
            self._scores = None
            with allow_interrupt():
                scores = future.result()
            if np.isfinite(scores).all() and not self._detector.is_consistent(scores, self._detector.sample.scores[0]):
                return True
        return has_detected_noise

    def compare_serially(self) -> bool:
        """Return as `BackendManager.check_remote_pilot` does. No other evaluation may be under way."""
        detector, self._detector = self._detector, None
        assert detector is not None
        return self._manager.check_remote_pilot(detector)

"""Relay the log records of workers to the driver's handlers.

A worker appends records to a spool file and drains it into each response. The file outlives an
evaluation that times out or crashes.
"""

from __future__ import annotations

import contextlib
import io
import logging
import os
import pickle
from pathlib import Path
from typing import Any, NamedTuple


class LoggerConfig(NamedTuple):
    level: int
    propagate: bool
    disabled: bool
    has_handlers: bool


class LoggingConfig(NamedTuple):
    loggers: dict[str, LoggerConfig]
    disabled_level: int  # Set by logging.disable.


_DEFAULT_CONFIG = LoggerConfig(logging.NOTSET, propagate=True, disabled=False, has_handlers=False)


def get_logging_config() -> LoggingConfig:
    loggers = {}
    for logger in [logging.root, *list(logging.root.manager.loggerDict.values())]:
        if isinstance(logger, logging.Logger) and logger.name.partition(".")[0] != "ray":
            has_handlers = any(not isinstance(handler, logging.NullHandler) for handler in logger.handlers)
            config = LoggerConfig(logger.level, logger.propagate, logger.disabled, has_handlers)
            if config != _DEFAULT_CONFIG:
                loggers[logger.name] = config
    return LoggingConfig(loggers, logging.root.manager.disable)


def apply_logging_config(config: LoggingConfig, spool_file: str, exit_stack: contextlib.ExitStack) -> None:
    """Apply the driver's levels in a worker. Each logger that has handlers in the driver gets a spool handler."""
    for name, (level, propagate, disabled, has_handlers) in config.loggers.items():
        logger = logging.getLogger(name)
        attributes: dict[str, Any] = {"level": level, "propagate": propagate, "disabled": disabled}
        if has_handlers:
            attributes["handlers"] = [_SpoolHandler(name, spool_file)]
        exit_stack.callback(vars(logger).update, {key: getattr(logger, key) for key in attributes})
        vars(logger).update(attributes)
    logging.disable(config.disabled_level)  # This also clears the loggers' caches of enabled levels.


class _SpoolHandler(logging.Handler):
    def __init__(self, logger_name: str, spool_file: str) -> None:
        super().__init__()
        self._logger_name, self._spool_file = logger_name, spool_file

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # Sets record.message and record.exc_text.
            fields = vars(record) | {"msg": record.message, "args": None, "exc_info": None}
            pickled = pickle.dumps((self._logger_name, {key: _make_portable(value) for key, value in fields.items()}))
            with open(self._spool_file, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(pickled)
        except Exception:
            self.handleError(record)


def _make_portable(value: Any) -> Any:
    if value is None or type(value) in (str, int, float):
        return value
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return str(value)
    return value


def drain_spool(spool_file: str) -> bytes:
    if not os.path.exists(spool_file):
        return b""
    drained_file = Path(spool_file).replace(f"{spool_file}.drained")  # Another thread may still append.
    records = drained_file.read_bytes()
    drained_file.unlink()
    return records


def emit_records(records: bytes) -> None:
    """Pass drained records to the driver's handlers."""
    stream = io.BytesIO(records)
    while stream.tell() < len(records):
        try:
            logger_name, fields = pickle.load(stream)
        except (EOFError, pickle.UnpicklingError):  # The worker was killed during the write.
            return
        record = logging.makeLogRecord(fields)
        if logging.getLogger(record.name).filter(record):
            for handler in logging.getLogger(logger_name).handlers:
                if record.levelno >= handler.level:
                    handler.handle(record)

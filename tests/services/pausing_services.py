"""The `tensortide` command, which is paused just before it writes a dead letter."""

import signal

from tensortide_services.cli.app import main
from tensortide_services.runtime.dead_letters import DeadLetters

real_send = DeadLetters.send


def send(letters, *arguments):
    print("pausing", flush=True)
    signal.raise_signal(signal.SIGSTOP)
    real_send(letters, *arguments)


if __name__ == "__main__":
    DeadLetters.send = send
    main()

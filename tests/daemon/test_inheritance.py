"""What a daemon takes over from its parent, and what its runs leave behind in it."""

import signal
import sys

import psutil
from commandline import until


def test_signals_that_its_parent_blocked_reach_the_daemon_and_its_jobs(shell):
    code = "import signal; print(len(signal.pthread_sigmask(signal.SIG_BLOCK, ())))"
    shell.write(f"[jobs.a]\ncommand = ['{sys.executable}', '-c', '{code}']")
    blocked = {signal.SIGTERM, signal.SIGUSR1}
    daemon = shell.serve(preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, blocked))
    assert shell("run", "a").stdout == "0\n"
    assert daemon.stop() == 0


def test_runs_leave_no_descriptors_or_threads_behind(shell):
    kinds = {
        "fed": 'command = "cat"\nstdin = "text"\ngate = "true"\nwait_for = "command:true"',
        "slow": 'command = "sleep 60 & sleep 60"\ntimeout = "10ms"',
        "absent": 'command = ["/no/such/program"]\nstdin = "text"',
        "called": 'call = "os:getpid"',
    }
    jobs = (f'[jobs.{name}]\nevery = "50ms"\ntags = "t"\n{keys}\n' for name, keys in kinds.items())
    shell.write('[defaults]\nmin_gap = "1ms"\n' + "".join(jobs))
    daemon = shell.serve()
    process = psutil.Process(daemon.pid)

    def work(runs):
        for name in kinds:
            daemon.logged(f"{name}: started", times=runs)
        shell("pause", "--tag", "t")
        until(lambda: not shell.history("--outcome", "running") and not process.children())

    def to_the_store():
        return sum("makegood.db" in file.path for file in process.open_files())

    work(2)
    descriptors = process.num_fds() - to_the_store()
    shell("resume", "--tag", "t")
    work(daemon.log.count("called: started") + 6)
    until(lambda: process.num_fds() - to_the_store() <= descriptors, what=process.open_files)
    # The engine and the alerts each have the file, the log twice, and a spare from reading the
    # stamp, since SQLite keeps a closed descriptor for its next use. They share the log's index,
    # the node's lock and a spare from checkpoints. A checkpoint has one more while it lasts.
    until(lambda: to_the_store() <= 2 * 4 + 3, what=process.open_files)
    # Idle threads are kept for the next run, so their number follows the runs at once.
    assert process.num_threads() < 20 < daemon.log.count(": started")

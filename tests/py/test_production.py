"""What a service meets: Ctrl-C, short memory, full disks, forks, pickles and damaged weights."""

import copy
import multiprocessing
import os
import pickle
import signal
import stat
import subprocess
import sys
import textwrap
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
from building import HERE, assert_close, normal

import tensorc as tc
from tensorc.runtime import ArtifactError, DeviceError, load, native

W = normal(200, 300)
X = normal(150, 200)


def layer(x):
    return np.tanh(x @ W)


def iterate(x, n):
    for _ in range(n):
        x = np.cos(x)
    return x


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        self.total += x
        return self.total.clone()


@pytest.fixture(scope="module")
def program():
    return tc.compile(layer, X, dynamic={0: {0: "rows"}}, threads=2)


@pytest.fixture
def saved(program, tmp_path):
    program.save(tmp_path / "my model.tcx")
    return tmp_path / "my model.tcx"


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    path = tmp_path_factory.mktemp("loop") / "loop.tcx"
    tc.compile(iterate, np.ones(3), 5).save(path)
    return path


PRELUDE = """
import os, resource, signal, sys, threading, time
import numpy as np
from tensorc.runtime import ArtifactError, DeviceError, load

def once_busy(action):
    '''Nothing but the native call uses this much CPU time, however slow the machine is.'''
    def wait():
        start = time.process_time()
        while time.process_time() < start + 0.1:
            time.sleep(0.01)
        action()
    threading.Thread(target=wait, daemon=True).start()

def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def command(script, *arguments):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *map(str, arguments)]


def run_python(script, *arguments, status=0):
    done = subprocess.run(command(script, *arguments), capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done.stdout.splitlines()


# Ctrl-C

INTERRUPT_TWICE = """
    for _ in range(2):
        once_busy(press_ctrl_c)
        try:
            program(np.ones(3), 2**62)
        except KeyboardInterrupt:
            print("stopped")
        print(np.allclose(program(np.ones(3), 2), np.cos(np.cos(1))))
"""


def test_ctrl_c_stops_a_loop_and_the_program_goes_on_working(loop):
    script = "\n    program = load(sys.argv[1])" + INTERRUPT_TWICE
    assert run_python(script, loop) == ["stopped", "True"] * 2


def test_ctrl_c_stops_a_loop_of_gpu_launches(tmp_path):
    (tmp_path / "model.py").write_text(
        "import numpy as np\ndef f(x, n):\n    for _ in range(n):\n        x = np.cos(x)\n"
        "    return x\n"
    )
    script = """
    import runpy, tensorc as tc
    source = runpy.run_path(sys.argv[1])["f"]
    program = tc.compile(source, np.ones(3), 5, target="cuda:sm_80", emulate=True)
    program(np.ones(3), 5)"""
    assert run_python(script + INTERRUPT_TWICE, tmp_path / "model.py") == ["stopped", "True"] * 2


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_one_long_kernel(tmp_path, threads):
    def pairs(x):
        return np.tanh(x[:, None] * x[None, :]).sum(1)

    tc.compile(pairs, np.ones(9, np.float32), dynamic={0: {0: "n"}}).save(tmp_path / "pairs.tcx")
    script = """
    program = load(sys.argv[1], int(sys.argv[2]))
    x = np.ones(1_500_000, np.float32)
    once_busy(press_ctrl_c)
    try:
        program(x)
    except KeyboardInterrupt:
        print("stopped")
    print(np.allclose(program(x[:3000]), 3000 * np.tanh(1)))
    """
    assert run_python(script, tmp_path / "pairs.tcx", threads) == ["stopped", "True"]


def test_ctrl_c_leaves_the_calls_of_other_threads_alone(loop):
    script = """
    program, results, stop = load(sys.argv[1]), [], threading.Event()
    def serve():
        while not stop.is_set() or not results:
            results.append(program(np.ones(3), 100_000)[0])
    server = threading.Thread(target=serve)
    server.start()
    try:
        once_busy(press_ctrl_c)
        program(np.ones(3), 2**62)
    except KeyboardInterrupt:
        print(server.is_alive())
    stop.set()
    server.join()
    print(np.allclose(results, np.cos(results)))
    """
    assert run_python(script, loop) == ["True", "True"]


@pytest.mark.parametrize("handler", ["lambda *_: print('noted')", "signal.SIG_IGN"])
def test_a_call_is_finished_under_a_handler_of_the_user(loop, handler):
    script = f"""
    program, pressed = load(sys.argv[1]), threading.Event()
    signal.signal(signal.SIGINT, {handler})
    once_busy(lambda: (press_ctrl_c(), pressed.set()))
    while not pressed.is_set():
        x = program(np.ones(3), 5_000_000)
    print(np.allclose(x, np.cos(x)))
    """
    assert run_python(script, loop) == ["noted"] * ("noted" in handler) + ["True"]


# Memory and disks


def test_a_failed_allocation_raises_and_costs_nothing(saved):
    script = """
    program = load(sys.argv[1], threads=1)
    small, large = np.ones((3, 200), np.float32), np.ones((200_000, 200), np.float32)
    wanted = program(small)
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (32 << 20), -1))
    for x in (large, large[::2]):
        try:
            program(x)
        except DeviceError as problem:
            print("memory" in str(problem))
    print(np.array_equal(program(small), wanted))
    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    print(np.allclose(program(large)[-3:], wanted, atol=1e-5))
    """
    assert run_python(script, saved) == ["True"] * 4


SAVE_ON_A_SMALL_DISK = """
    program = load(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, -1))
    signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[3]))
    try:
        program.save(sys.argv[2])
    except ArtifactError as problem:
        print(problem)
"""


def test_a_save_that_runs_out_of_room_leaves_the_old_file_and_no_other(saved, loop):
    old = saved.with_name("old.tcx")
    old.write_bytes(loop.read_bytes())
    [message] = run_python(SAVE_ON_A_SMALL_DISK, saved, old, "SIG_IGN")
    assert message == f"cannot write {old}: File too large"
    assert old.read_bytes() == loop.read_bytes()
    assert set(saved.parent.iterdir()) == {saved, old}


def test_a_kill_in_the_middle_of_a_save_leaves_the_old_file(saved, loop):
    old = saved.with_name("old.tcx")
    old.write_bytes(loop.read_bytes())
    run_python(SAVE_ON_A_SMALL_DISK, saved, old, "SIG_DFL", status=-signal.SIGXFSZ)
    [draft] = saved.parent.glob(".tcx-*")
    assert draft.stat().st_size == 100_000
    assert old.read_bytes() == loop.read_bytes()


def test_saving_over_a_private_file_keeps_it_private(program, saved):
    saved.chmod(0o600)
    program.save(saved)
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600


# Checksums


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x10
    path.with_suffix(".new").write_bytes(content)
    path.with_suffix(".new").replace(path)


def test_the_checksums_of_weights_are_as_documented(saved):
    with safetensors.safe_open(saved, "np") as file:
        [name] = [name for name in file.offset_keys() if name.startswith("weights/")]
        assert file.get_tensor("checksums").tolist() == [zlib.crc32(file.get_tensor(name))]


def test_the_fast_checksum_is_zlibs_at_every_length_and_alignment(program):
    [variant] = program._manifest.variants
    checksum_of = native.fastest_checksum(program._artifact, variant)
    data = memoryview(np.random.default_rng(0).bytes(100_003))
    for start in (0, 1, 13):
        for end in (*range(start, 300), len(data)):
            assert checksum_of(data[start:end]) == zlib.crc32(data[start:end])


def test_a_damaged_weight_is_refused_unless_the_caller_opts_out(saved):
    flip(saved, saved.read_bytes().index(W[7, :4].tobytes()) + 2)
    with pytest.raises(ArtifactError, match=r"weight '.*' does not match its checksum"):
        load(saved)
    unverified = load(saved, verify_weights=False)
    assert np.flatnonzero((abs(unverified(X) - layer(X)) > 1e-3).any(0)).tolist() == [0]
    unverified.save(saved)
    with pytest.raises(ArtifactError, match="checksum"):
        load(saved)


def test_each_of_many_weights_is_verified_on_any_number_of_threads(tmp_path):
    tables = [normal(1100, 1000, seed=seed) for seed in range(4)]
    path = tmp_path / "tables.tcx"
    program = tc.compile(lambda n: [np.take(table, n, 0) for table in tables], np.arange(2))
    for threads, table in enumerate(tables, start=1):
        program.save(path)
        assert np.array_equal(load(path, threads)(np.array([0, 9]))[3], tables[3][[0, 9]])
        flip(path, path.read_bytes().index(table[-1].tobytes()))
        with pytest.raises(ArtifactError, match="checksum"):
            load(path, threads)


def test_damaged_initial_state_is_refused(tmp_path):
    counter = Counter()
    counter.total[:] = torch.tensor([1.25, 2.75, 3.125])
    tc.compile(counter, torch.ones(3)).save(tmp_path / "m.tcx")
    flip(tmp_path / "m.tcx", (tmp_path / "m.tcx").read_bytes().rindex(counter.total.numpy().data))
    with pytest.raises(ArtifactError, match="initial:total"):
        load(tmp_path / "m.tcx")


# Pickles


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_needs_no_file(program, saved, protocol):
    pickled = pickle.dumps(load(saved), protocol)
    saved.unlink()
    np.testing.assert_array_equal(pickle.loads(pickled)(X), program(X))


def test_an_unpickled_program_does_not_depend_on_the_senders_buffers(program):
    buffers = []
    pickled = pickle.dumps(program, 5, buffer_callback=buffers.append)
    assert len(pickled) < 1000
    received = [bytearray(buffer) for buffer in buffers]
    unpickled = pickle.loads(pickled, buffers=received)
    received[0][:] = bytes(len(received[0]))
    assert_close(unpickled(X), layer(X))


def test_a_pickle_has_the_state_as_it_is_and_as_it_started():
    ones = np.ones(3, np.float32)
    counter = tc.compile(Counter(), torch.ones(3))
    assert pickle.loads(pickle.dumps(counter))(ones).tolist() == [2] * 3
    counter(ones)
    for twin in (pickle.loads(pickle.dumps(counter)), copy.deepcopy(counter)):
        assert twin(ones).tolist() == [3] * 3
        twin.reset_state()
        assert twin(ones).tolist() == [2] * 3
    assert counter(ones).tolist() == [3] * 3


def test_only_a_chosen_thread_count_travels(program, monkeypatch):
    pickles = pickle.dumps(program), pickle.dumps(tc.compile(np.negative, X))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5})
    assert [pickle.loads(pickled)._threads for pickled in pickles] == [2, 1]


def test_a_program_for_another_machine_can_be_passed_on(tmp_path):
    other = next(name for name in ("cpu:aarch64", "cpu:x86-64") if name not in HERE)
    original = tc.compile(layer, X, target=other)
    passed = pickle.loads(pickle.dumps(original))
    original.save(tmp_path / "a.tcx")
    passed.save(tmp_path / "b.tcx")
    assert (tmp_path / "a.tcx").read_bytes() == (tmp_path / "b.tcx").read_bytes()
    with pytest.raises(DeviceError, match="cannot run"):
        passed(X)


def test_an_emulated_program_does_not_pickle():
    with pytest.raises(TypeError, match="emulated"):
        pickle.dumps(tc.compile(np.negative, X, target="cuda:sm_80", emulate=True))


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_pool_of_processes_maps_a_program(program, saved, method):
    script = """
    import multiprocessing
    program = load(sys.argv[1], threads=2)
    batches = [np.full((rows, 200), rows / 1e3, np.float32) for rows in (1, 33, 300)]
    wanted = list(map(program, batches))
    with multiprocessing.get_context(sys.argv[2]).Pool(2) as pool:
        print(all(map(np.array_equal, pool.map(program, batches), wanted)))
    """
    assert run_python(script, saved, method) == ["True"]


# Processes


def test_a_child_that_is_forked_during_calls_runs_and_can_be_interrupted(saved, loop):
    script = """
    layer, program = load(sys.argv[1], threads=2), load(sys.argv[2])
    x = np.ones((300, 200), np.float32)
    wanted = layer(x)
    def serve():
        while True:
            layer(x)
    def fork():
        for _ in range(5):
            if os.fork() == 0:
                once_busy(press_ctrl_c)
                try:
                    program(np.ones(3), 2**62)
                except KeyboardInterrupt:
                    os._exit(0 if np.array_equal(layer(x), wanted) else 1)
            print(os.wait()[1], flush=True)
        os._exit(0)
    threading.Thread(target=serve, daemon=True).start()
    once_busy(fork)
    program(np.ones(3), 2**62)
    """
    assert run_python(script, saved, loop) == ["0"] * 5


def test_a_child_that_is_forked_while_state_is_in_use_is_told_so(tmp_path):
    tc.compile(Counter(), torch.ones(3)).save(tmp_path / "counter.tcx")
    script = """
    counter, ones = load(sys.argv[1]), np.ones(3, np.float32)
    counter(ones)
    counter._state.lock.acquire()
    if os.fork() == 0:
        try:
            counter(ones)
        except DeviceError as problem:
            print("reset_state" in str(problem))
        counter.reset_state()
        print(counter(ones), flush=True)
        os._exit(0)
    os.wait()
    """
    assert run_python(script, tmp_path / "counter.tcx") == ["True", "[2. 2. 2.]"]


def test_processes_share_an_empty_cache_and_outlive_its_truncation(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORC_CACHE", str(tmp_path / "cache"))
    script = """
    import tensorc as tc
    x = np.arange(100.0)
    print(np.allclose(tc.compile(np.tanh, x)(x), np.tanh(x)))
    """
    racers = [subprocess.Popen(command(script), stdout=subprocess.PIPE) for _ in range(3)]
    assert [racer.communicate(timeout=300)[0] for racer in racers] == [b"True\n"] * 3
    entries = {path: path.read_bytes() for path in Path(tmp_path / "cache").glob("*/*")}
    assert len(entries) >= 2
    for path, content in entries.items():
        path.write_bytes(content[: len(content) // 2])
    assert run_python(script) == ["True"]
    assert all(path.stat().st_size > len(content) // 2 for path, content in entries.items())

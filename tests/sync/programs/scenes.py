"""Blocking clients that need a process of their own: `scenes.py NAME PORT`."""

import os
import signal
import sys
import threading
import time

import aioucx
from aioucx import sync
from aioucx.runtime import waker
from aioucx.sync import driver


def leave(endpoint):
    for _ in range(1000):
        endpoint.send(bytes(5000))


def interrupt(endpoint):
    def announce():
        while not endpoint._driver._leader_sleeps:
            time.sleep(0.001)
        print("waiting")

    signal.signal(signal.SIGTERM, lambda *_: endpoint.close())
    threading.Thread(target=announce).start()
    try:
        endpoint.recv()
    except KeyboardInterrupt:
        print("interrupted")
    print(endpoint.recv().data.decode())
    threading.Thread(target=announce).start()
    try:
        endpoint.recv()
    except aioucx.EndpointClosedError:
        print("closed")


def linger_in_a_signal_handler(endpoint):
    def signal_the_leader():
        while not endpoint._driver._leader_sleeps:
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    def linger(*_):
        print("lingering")
        sys.stdin.readline()

    driver.ABSENCE, waker.LONGEST_SLEEP = 0.02, 0.01
    signal.signal(signal.SIGTERM, linger)
    threading.Thread(target=signal_the_leader).start()
    with endpoint:
        print(endpoint.recv().data.decode())


def fork(endpoint):
    holding, forked, receive = threading.Event(), threading.Event(), endpoint.irecv()

    def hold_the_lock():
        with endpoint._driver.lock:
            holding.set()
            forked.wait()

    threading.Thread(target=hold_the_lock).start()
    holding.wait()
    with endpoint:
        if not (child := os.fork()):
            for call in lambda: endpoint.send(b"child"), endpoint.recv, receive.result:
                try:
                    call()
                except aioucx.ForkedError as error:
                    print(type(error).__name__)
            sys.exit()
        forked.set()
        os.waitpid(child, 0)
        endpoint.send(b"parent")


globals()[sys.argv[1]](ENDPOINT := sync.connect("127.0.0.1", int(sys.argv[2])))

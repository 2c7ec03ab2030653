"""The version in production. It tries a tool again when the service is unavailable."""

from refunds import run


def with_retry(tool, arguments):
    try:
        return tool(**arguments)
    except ConnectionError:
        return tool(**arguments)


if __name__ == "__main__":
    run("You handle refunds for a shop.", with_retry)

"""Reads and administers a broker through a client library that hookbus does not use.

Usage: broker.py nats|kafka|rabbitmq URL[,URL...] COMMAND ...

  read NAME [--no-bodies]  a JSON line per message; empties a RabbitMQ queue
  create NAME [JSON]       NATS: a stream's configuration
                           Kafka: {"partitions", "replicas", "config"}
                           RabbitMQ: {"arguments", "bind": [[exchange, key], ...]}
  delete NAME
  describe NAME            JSON; null if there is no such stream, topic or queue
  count NAME               NATS: the number of messages in a stream
  update NAME JSON         NATS: changes part of a stream's configuration
  leader NAME              NATS and Kafka: the number of the leading node
  object BUCKET NAME       NATS: the bytes of an object
  allow-describe USER      Kafka: lets a user read metadata and configuration
"""

import importlib
import json
import sys


def main(kind, urls, command, name, *rest):
    # Importing only the library that is needed saves time on every call.
    client = importlib.import_module(f"broker_{kind}").Client(urls.split(","))
    match command, rest:
        case "read", () | ("--no-bodies",):
            client.read(name, bodies=not rest)
        case "create", () | (_,):
            client.create(name, json.loads(rest[0]) if rest else {})
        case "delete", ():
            client.delete(name)
        case "describe", ():
            print(json.dumps(client.describe(name)))
        case "count", ():
            print(client.count(name))
        case "update", (changes,):
            client.update(name, json.loads(changes))
        case "leader", ():
            print(client.leader(name))
        case "object", (key,):
            sys.stdout.buffer.write(client.object(name, key))
        case "allow-describe", ():
            client.allow_describe(name)
        case _:
            sys.exit(__doc__)
    client.close()


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    # Whatever PYTHONUNBUFFERED says: a write per message would slow a long read.
    sys.stdout.reconfigure(write_through=False)
    main(*sys.argv[1:])

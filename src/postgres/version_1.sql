CREATE TABLE "$PREFIX_ledger" (
  key uuid PRIMARY KEY,
  expires_at timestamptz NOT NULL,
  entry bytea NOT NULL
) WITH (
  -- Each delivery leaves a dead row behind, whose room is reused only after a vacuum.
  autovacuum_vacuum_scale_factor = 0.01
);
CREATE INDEX ON "$PREFIX_ledger" (expires_at);
-- The eleventh byte of an entry is its kind, and "p" is a claim.
CREATE INDEX ON "$PREFIX_ledger" (expires_at) WHERE get_byte(entry, 10) = 112;

CREATE TABLE "$PREFIX_spool" (
  id uuid PRIMARY KEY,
  number bigint GENERATED ALWAYS AS IDENTITY,
  lane text NOT NULL,
  stored_at timestamptz NOT NULL DEFAULT now(),
  due_at timestamptz NOT NULL DEFAULT now(),
  bytes bigint NOT NULL,
  failures integer NOT NULL DEFAULT 0,
  last_failure text,
  description bytea NOT NULL,
  body bytea NOT NULL
) WITH (
  -- Bodies are kept apart, so that counting and postponing do not read or copy them.
  toast_tuple_target = 256
);
CREATE INDEX ON "$PREFIX_spool" (lane, due_at);
CREATE INDEX ON "$PREFIX_spool" (lane, number);

-- A function keeps its plans from call to call, which a prepared statement cannot do through a
-- pooler. Its settings stop a plan that was made for an empty table from scanning a full one.
CREATE FUNCTION "$PREFIX_swap"(
  marker bytea,
  new_keys uuid[], new_expiries timestamptz[], new_entries bytea[],
  keys uuid[], expiries timestamptz[], entries bytea[], expected bytea[],
  read_keys uuid[]
) RETURNS TABLE (found_key uuid, found_entry bytea, has_expired boolean)
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
AS $function$
DECLARE
  written bigint;
BEGIN
  PERFORM FROM "$PREFIX_ledger" WHERE key = '00000000-0000-0000-0000-000000000000' AND entry = marker;
  IF NOT FOUND THEN
    RAISE EXCEPTION 'the ledger has lost its data';
  END IF;
  IF cardinality(new_keys) > 0 THEN
    INSERT INTO "$PREFIX_ledger" SELECT * FROM unnest(new_keys, new_expiries, new_entries)
      ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS written = ROW_COUNT;
    IF written < cardinality(new_keys) THEN
      read_keys := read_keys || new_keys;
    END IF;
  END IF;
  IF cardinality(keys) > 0 THEN
    UPDATE "$PREFIX_ledger" AS old SET expires_at = new.expires_at, entry = new.entry
      FROM unnest(keys, expiries, entries, expected) AS new (key, expires_at, entry, expected)
      WHERE old.key = new.key AND old.entry = new.expected;
    GET DIAGNOSTICS written = ROW_COUNT;
    IF written < cardinality(keys) THEN
      read_keys := read_keys || keys;
    END IF;
  END IF;
  -- No row for a key means that its write has gone through.
  IF cardinality(read_keys) > 0 THEN
    RETURN QUERY SELECT wanted, stored.entry, stored.expires_at <= now()
      FROM unnest(read_keys) AS wanted LEFT JOIN "$PREFIX_ledger" AS stored ON stored.key = wanted;
  END IF;
END
$function$;

CREATE FUNCTION "$PREFIX_claims"() RETURNS TABLE (key uuid, entry bytea)
LANGUAGE sql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $function$
  SELECT key, entry FROM "$PREFIX_ledger" WHERE get_byte(entry, 10) = 112 AND expires_at > now()
$function$;

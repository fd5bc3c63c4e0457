#!lua flags=no-writes
-- ARGV: the version and stamp that the reader has.
-- Replies nil without a model, {} if the reader is up to date, and else {head, changes or nil}.
if redis.call('HGET', head, 'stamp') == ARGV[2] then return {} end
local fields = read_head()
if not fields then return nil end
return {fields, changes_since(fields, ARGV[1], ARGV[2]) or false}

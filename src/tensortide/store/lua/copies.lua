#!lua
-- ARGV: for each event its fingerprint, how often the file had it, and its place in a topic.
-- Replies with 1 for each that is a copy, and 0 for each that is one more of its kind.
local copies, reply = prefix .. 'copies', {}
for i = 1, #ARGV, 3 do
  local fingerprint, event = ARGV[i], ARGV[i] .. '@' .. ARGV[i + 2]
  local known, found = unpack(redis.call('HMGET', copies, event, fingerprint))
  found = tonumber(found or 0)
  if not known and found < tonumber(ARGV[i + 1]) then
    known = redis.call('HSET', copies, event, '', fingerprint, found + 1)
  end
  reply[#reply + 1] = known and 1 or 0
end
return reply

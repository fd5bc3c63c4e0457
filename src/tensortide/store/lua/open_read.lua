#!lua flags=no-writes
-- ARGV: the most bytes to reply with, or 0 for the alerts alone; how many bytes of the latest
-- records are enough, or 0 for all; then how far the reader has come: the generation, a block, its
-- bytes of records and of ids, and the last of those records.
-- Replies {the model's stamp, alerts} and, if there is a log, then its generation, its modes, 1 if
-- it goes on from there and 0 if from the start, and for each block its number, records and ids.
local about, call = prefix .. 'open', redis.call
local fields = call('HMGET', about, 'generation', 'modes', 'alerts', 'block')
local stamp = call('HGET', head, 'stamp') or ''
if not fields[1] then return {stamp, '[]'} end
local room, enough, generation, last, records_read, ids_read, record = unpack(ARGV)
room, enough = tonumber(room), tonumber(enough)

local goes_on, key = generation == fields[1], about .. ':records:' .. last
if goes_on and call('EXISTS', key) == 1 then
  goes_on = call('GETRANGE', key, records_read - #record, records_read - 1) == record
end
goes_on = goes_on and tonumber(last) <= tonumber(fields[4] or 0)
local unread = room == 0 and {} or
  call('ZRANGE', about .. ':blocks', goes_on and last or 0, '+inf', 'BYSCORE')
for place = enough > 0 and #unread or 0, 2, -1 do
  enough = enough - call('STRLEN', about .. ':records:' .. unread[place])
  if enough <= 0 then
    goes_on, unread = false, {unpack(unread, place)}
    break
  end
end
local reply = {stamp, fields[3] or '[]', fields[1], fields[2], goes_on and 1 or 0}
for _, block in ipairs(unread) do
  local is_begun = goes_on and block == last
  local records = call('GETRANGE', about .. ':records:' .. block, is_begun and records_read or 0, -1)
  if records ~= '' then
    local ids = call('GETRANGE', about .. ':ids:' .. block, is_begun and ids_read or 0, -1)
    for _, value in ipairs({block, records, ids}) do reply[#reply + 1] = value end
    room = room - #records - #ids
    if room <= 0 then break end
  end
end
return reply

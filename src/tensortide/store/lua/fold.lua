#!lua flags=allow-oom
-- Moves staged writes of the latest commit into the tables, which no reader can tell.
-- ARGV: the work after which to stop. Replies 1 if some are left, and else 0.
local fields = read_head()
if not unfolded then return 0 end
tables = cjson.decode(fields[4]).tables
local room = tonumber(ARGV[1])
while room > 0 and unfolded do
  local name = call('SRANDMEMBER', to_fold)
  room = room - apply_staged(unfolded.upload, name)
  call('SREM', to_fold, name)
  if call('EXISTS', to_fold) == 0 then
    call('HDEL', head, 'upload', 'patches')
    unfolded = nil
  end
end
if damaged then refuse('DAMAGED', damaged) end
return unfolded and 1 or 0

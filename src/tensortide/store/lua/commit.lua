#!lua
-- ARGV: the fields below. Then, if `upload` is '', the name and content of each write; and else the
-- JSON of the patches' first blocks and the name of each write, whose content is staged.
-- Replies 1 if writes wait for fold.lua, and 0 if not; or -1, having done nothing, if those of the
-- commit before still wait.
-- Redis never undoes a script, so all that could refuse a write is checked before the first one.
-- It checks its memory itself: a script with the line above only starts if there is room, and is
-- then allowed to finish.
local writer, parent, stamp, version, meta, catalog_json, entry, log_length, upload =
  unpack(ARGV, 1, 9)

local fields = read_head()
if fields and fields[2] == stamp then return unfolded and 1 or 0 end
if tonumber(call('HGET', head, 'writer') or 0) > tonumber(writer) then
  refuse('SUPERSEDED', writer)
end
if fields and fields[2] ~= parent or not fields and version ~= '1' then
  refuse('ROLLEDBACK', fields and fields[1] or 0)
end
if unfolded then return -1 end
local arities = {
  DEL = 1, GETDEL = 1, HDEL = 2, HSET = 3, LSET = 3, LTRIM = 3, PERSIST = 1, RENAME = 2, RPUSH = 2,
  SADD = 2, SET = 2, SETRANGE = 3, SREM = 2,
}
for command, arity in pairs(arities) do
  if not redis.acl_check_cmd(command, unpack({log, log, log}, 1, arity)) then
    refuse('ACL', 'does not allow this user ' .. command .. ' on ' .. prefix .. '*')
  end
end
for mode, count in ipairs(fields and cjson.decode(fields[4]).ids or {}) do
  check_ids(mode - 1, count)
end

-- Calls the command with a thousand values at a time, and adds up its replies.
local function in_batches(values, ...)
  local total = 0
  for first = 1, #values, 1000 do
    local arguments = {...}
    for i = first, math.min(first + 999, #values) do arguments[#arguments + 1] = values[i] end
    total = total + call(unpack(arguments))
  end
  return total
end

local keys, now, later = {}, {}, {}
if upload == '' then
  tables = cjson.decode(catalog_json).tables
  for i = 10, #ARGV, 2 do apply(ARGV[i], ARGV[i + 1]) end
else
  for i = 11, #ARGV do
    local name, kind = ARGV[i], ARGV[i]:match('^%a+')
    local names = (kind == 'ids' or kind == 'array') and now or later
    names[#names + 1] = name
    if kind ~= 'delete' then keys[#keys + 1] = staged_key(upload, name) end
  end
  if in_batches(keys, 'EXISTS') < #keys then refuse('UNSTAGED', 'an upload was lost') end
  for _, key in ipairs(keys) do call('PERSIST', key) end
  for _, name in ipairs(now) do apply_staged(upload, name) end
  if in_batches(later, 'SADD', to_fold) > 0 then
    call('HSET', head, 'upload', upload, 'patches', ARGV[10])
  end
end

call('RPUSH', log, entry)
call('LTRIM', log, -log_length, -1)
call('HSET', head, 'format', FORMAT, 'writer', writer, 'version', version, 'stamp', stamp,
  'meta', meta, 'catalog', catalog_json)
if damaged then refuse('DAMAGED', damaged) end
return #later > 0 and 1 or 0

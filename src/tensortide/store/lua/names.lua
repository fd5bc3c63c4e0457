#!lua flags=no-writes
-- ARGV: a mode's number, then rows. Replies the id of each, or false past the last.
local list, names = prefix .. 'ids:' .. ARGV[1], {}
for i = 2, #ARGV do names[i - 1] = redis.call('LINDEX', list, ARGV[i]) end
return names

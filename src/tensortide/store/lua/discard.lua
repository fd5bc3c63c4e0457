#!lua flags=allow-oom
-- ARGV: an upload, and names of its writes. Deletes those, unless a commit has taken them.
if redis.call('HGET', head, 'upload') == ARGV[1] then return end
for i = 2, #ARGV do redis.call('DEL', staged_key(ARGV[1], ARGV[i])) end

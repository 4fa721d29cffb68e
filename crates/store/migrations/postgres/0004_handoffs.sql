CREATE TABLE checkrein.agent_handoffs (LIKE checkrein.agent_members INCLUDING ALL);
SELECT checkrein.secure_like('checkrein.agent_handoffs', 'checkrein.agent_keys');

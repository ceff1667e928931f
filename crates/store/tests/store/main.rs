mod crashes;
mod model;
